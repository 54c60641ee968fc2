//! Which connection may make each client's change that is under way.
//!
//! A broker claims its change on every connection before it calls there, and each claim ends
//! the one before. So a call that the network has delayed finds that its claim is gone.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use highwater_metadata::control::ClaimChange;

/// Lasts while a clone exists, until the change is claimed again or the controller's term ends.
#[derive(Clone)]
pub(crate) struct Claim(Arc<ClaimChange>);

#[derive(Default)]
pub(crate) struct Claims(BTreeMap<ClaimChange, Weak<ClaimChange>>);

impl Claims {
    pub fn grant(&mut self, change: ClaimChange) -> Claim {
        self.0.retain(|_, claim| claim.strong_count() > 0);
        let claim = Arc::new(change);
        self.0.insert(change, Arc::downgrade(&claim));
        Claim(claim)
    }

    pub fn is_current(&self, Claim(claim): &Claim) -> bool {
        let current = self.0.get(claim).and_then(Weak::upgrade);
        current.is_some_and(|current| Arc::ptr_eq(&current, claim))
    }
}
