//! What a blank controller has told its peers, which decides whether it may still join.

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Enrolment {
    pub state: Mutex<EnrolmentState>,
    pub news: Notify,
}

#[derive(Default)]
pub(crate) struct EnrolmentState {
    pub is_joining: bool,
    /// It belongs to a cluster that exists, and so takes no part in founding one.
    pub is_claimed: bool,
    /// How many times a would-be founder has been told that this controller is blank.
    pub blank_answers: u64,
}

impl Enrolment {
    pub fn blank_answers(&self) -> u64 {
        self.state.lock().blank_answers
    }

    pub fn claim(&self) {
        if !std::mem::replace(&mut self.state.lock().is_claimed, true) {
            self.news.notify_one();
        }
    }

    pub fn is_claimed(&self) -> bool {
        self.state.lock().is_claimed
    }

    /// Stops being blank, unless a founder was told otherwise since `blank_answers`.
    pub fn begin_joining(&self, blank_answers: u64) -> bool {
        let mut state = self.state.lock();
        state.is_joining = state.blank_answers == blank_answers;
        state.is_joining
    }
}
