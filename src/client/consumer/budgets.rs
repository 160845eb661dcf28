//! The budgets that consumers of one process share by name.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use once_cell::race::OnceBox;

use crate::config::Config;
use crate::flow::budget::Budget;
use crate::runtime::Process;

/// Each process has its own. A forked child must not touch its parent's: a thread that the child lacks may hold
/// the lock, and what the parent had charged would never be given back.
struct Table {
    process: Process,
    budgets: Mutex<Vec<(String, Weak<Budget>)>>,
    /// Only ever set in a forked child, in its copy of this table.
    successor: OnceBox<Table>,
}

impl Table {
    /// Takes no lock, so a fork at any moment leaves it usable.
    fn of_this_process() -> &'static Table {
        static FIRST: OnceBox<Table> = OnceBox::new();
        let new = || {
            Box::new(Table {
                process: Process::current(),
                budgets: Mutex::default(),
                successor: OnceBox::new(),
            })
        };
        let mut table = FIRST.get_or_init(new);
        while !table.process.is_current() {
            table = table.successor.get_or_init(new);
        }
        table
    }
}

pub(super) fn budget_for(config: &Config) -> Arc<Budget> {
    let (name, limit) = (&config.options.memory_budget_name, config.options.memory_budget_bytes);
    if name.is_empty() {
        return Budget::new(limit);
    }
    let mut named = Table::of_this_process().budgets.lock().unwrap_or_else(PoisonError::into_inner);
    named.retain(|(_, budget)| budget.strong_count() > 0);
    if let Some(budget) = named.iter().filter(|known| known.0 == *name).find_map(|known| known.1.upgrade()) {
        if config.was_given("memory_budget_bytes") {
            budget.set_limit(limit);
        }
        return budget;
    }
    let budget = Budget::new(limit);
    named.push((name.clone(), Arc::downgrade(&budget)));
    budget
}

#[cfg(test)]
#[cfg(unix)]
#[test]
fn a_child_forked_while_the_table_is_locked_gets_budgets_of_its_own() {
    let mut config = Config::new();
    config.set("memory_budget_name", "forked").unwrap();
    let parents = budget_for(&config);
    let locked = Table::of_this_process().budgets.lock().unwrap();
    // SAFETY: the child only allocates, which the C library allows after a fork, and ends without unwinding.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            // This ends a child that hangs.
            libc::alarm(30);
            let (first, second) = (budget_for(&config), budget_for(&config));
            let is_its_own = Arc::ptr_eq(&first, &second) && !Arc::ptr_eq(&first, &parents);
            libc::_exit(if is_its_own { 0 } else { 1 });
        }
        drop(locked);
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
        status
    };
    assert_eq!(status, 0);
    assert!(Arc::ptr_eq(&parents, &budget_for(&config)));
}
