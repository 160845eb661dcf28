//! The budgets that consumers of one process share by name.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::config::Config;
use crate::flow::budget::Budget;
use crate::runtime::Process;

static NAMED: Mutex<Vec<(Process, String, Weak<Budget>)>> = Mutex::new(Vec::new());

pub(super) fn budget_for(config: &Config) -> Arc<Budget> {
    let (name, limit) = (&config.options.memory_budget_name, config.options.memory_budget_bytes);
    if name.is_empty() {
        return Budget::new(limit);
    }
    let mut named = NAMED.lock().unwrap_or_else(PoisonError::into_inner);
    // What a parent process had charged would never be given back here.
    named.retain(|(process, _, budget)| process.is_current() && budget.strong_count() > 0);
    if let Some(budget) = named.iter().filter(|known| known.1 == *name).find_map(|known| known.2.upgrade()) {
        if config.was_given("memory_budget_bytes") {
            budget.set_limit(limit);
        }
        return budget;
    }
    let budget = Budget::new(limit);
    named.push((Process::current(), name.clone(), Arc::downgrade(&budget)));
    budget
}
