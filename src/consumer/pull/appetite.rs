//! Finds how many messages a broker gives to one pull. It does not tell, and more than it gives would tie up room.

/// What a broker gives unless it is told otherwise.
const STOCK: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct Appetite {
    count: u32,
    has_met_limit: bool,
}

impl Default for Appetite {
    fn default() -> Appetite {
        Appetite { count: STOCK, has_met_limit: false }
    }
}

impl Appetite {
    /// What a whole pull asks for.
    #[inline]
    pub fn up_to(self, most: u32) -> u32 {
        self.count.min(most)
    }

    /// Takes a reply that left messages behind, and was `given` so many.
    pub fn learn(&mut self, asked: u32, given: u32) {
        if asked != self.count {
            return;
        }
        if given < asked {
            *self = Appetite { count: given.max(STOCK), has_met_limit: asked > STOCK || self.has_met_limit };
        } else if !self.has_met_limit {
            self.count *= 2;
        }
    }
}

#[cfg(test)]
#[test]
fn it_settles_at_what_the_broker_gives_or_the_option_allows() {
    let asked = |broker_most: u32, own_most| {
        let mut appetite = Appetite::default();
        [(); 6].map(|()| {
            let asked = appetite.up_to(own_most);
            appetite.learn(asked, asked.min(broker_most));
            asked
        })
    };
    assert_eq!(asked(32, 256), [32, 64, 32, 32, 32, 32]);
    assert_eq!(asked(100, 256), [32, 64, 128, 100, 100, 100]);
    assert_eq!(asked(1000, 200), [32, 64, 128, 200, 200, 200]);
    assert_eq!(asked(8, 256), [32; 6]);
    assert_eq!(asked(1000, 5), [5; 6]);
}
