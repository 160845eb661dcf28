//! Every member's share at once, for a group that need not exist.

use super::{Offered, Settings, Share, Strategy, divide, java, weighed_owners};

/// The owner of each queue under the strategy in `settings`, whatever the ids name. The queues are in Java's order.
pub(crate) fn owners<'a>(settings: &Settings, queues: &[Offered], ids: &'a [String]) -> Vec<Option<&'a str>> {
    let mut ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    ids.sort_by(|a, b| java::compare(a, b));
    let members: Vec<String> = ids.iter().map(ToString::to_string).collect();
    if matches!(settings.strategy, Strategy::Sticky | Strategy::Traffic) {
        let places = weighed_owners(&queues.iter().collect::<Vec<_>>(), &members);
        return places.into_iter().map(|place| Some(ids[place?])).collect();
    }
    let mut owners = vec![None; queues.len()];
    for id in ids {
        if let Share::Queues(share) =
            divide(settings.strategy, id, settings, queues, &members, &mut Vec::new())
        {
            share.into_iter().for_each(|queue| owners[queue] = Some(id));
        }
    }
    owners
}
