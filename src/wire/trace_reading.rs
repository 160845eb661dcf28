//! Reads the records of RocketMQ's own traces, whichever client wrote them.

use super::trace::{RECORD_END, VALUE_END};

/// The values of a record that an administrator is shown. Names carry no namespace.
#[derive(Debug, PartialEq)]
pub(crate) enum TraceRecord<'a> {
    Published { time_ms: i64, group: &'a str, took_ms: Option<u64>, succeeded: bool },
    AttemptBegan { time_ms: i64, group: &'a str, attempt_id: &'a str, retries: u32 },
    AttemptEnded { attempt_id: &'a str, took_ms: Option<u64>, succeeded: bool },
}

/// The records about one message. Malformed ones and other kinds are passed over.
pub(crate) fn records_about<'a>(body: &'a str, id: &'a str) -> impl Iterator<Item = TraceRecord<'a>> {
    body.split(RECORD_END).filter_map(move |line| {
        Some(match line.split(VALUE_END).collect::<Vec<_>>()[..] {
            ["Pub", time, _, group, _, about, _, _, _, _, took, ref rest @ ..] if about == id => {
                let (took_ms, succeeded) = (took.parse().ok(), !rest.contains(&"false"));
                TraceRecord::Published { time_ms: time.parse().ok()?, group, took_ms, succeeded }
            }
            ["SubBefore", time, _, group, attempt_id, about, retries, ..] if about == id => {
                let (time_ms, retries) = (time.parse().ok()?, retries.parse().ok()?);
                TraceRecord::AttemptBegan { time_ms, group, attempt_id, retries }
            }
            ["SubAfter", attempt_id, about, took, succeeded, ..] if about == id => {
                TraceRecord::AttemptEnded {
                    attempt_id,
                    took_ms: took.parse().ok(),
                    succeeded: succeeded == "true",
                }
            }
            _ => return None,
        })
    })
}

#[cfg(test)]
#[test]
fn only_whole_records_about_the_message_are_read() {
    let body = "SubBefore,5,r,billing,7,A,2,k;SubBefore,5,r,billing,8,B,0,k;SubBefore,soon,r,g,9,A,0,k;SubAfter,7;\
                SubAfter,7,A,30,false,k,4";
    let body = body.replace(',', "\u{1}").replace(';', "\u{2}");
    let expected = [
        TraceRecord::AttemptBegan { time_ms: 5, group: "billing", attempt_id: "7", retries: 2 },
        TraceRecord::AttemptEnded { attempt_id: "7", took_ms: Some(30), succeeded: false },
    ];
    assert_eq!(Vec::from_iter(records_about(&body, "A")), expected);
}
