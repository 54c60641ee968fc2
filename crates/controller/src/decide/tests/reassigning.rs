use super::*;

impl Story {
    /// As [`Story::new`], with brokers 4 and 5 to spare.
    fn with_spares() -> Self {
        let mut story = Self::with_racks(&[""; 5]);
        let layout = Layout::Assigned(vec![ids(&[1, 2, 3])]);
        story.create("orders", layout).unwrap();
        story
    }

    fn reassign(&mut self, target: &[i32]) {
        reassignment::start(&mut self.draft, orders(), &ids(target), true).unwrap();
    }

    fn cancel(&mut self) -> Result<(), ErrorCode> {
        reassignment::cancel(&mut self.draft, orders()).map_err(|refusal| refusal.error_code())
    }

    fn propose(&mut self, isr: &[i32]) {
        self.deliver(&self.proposal(isr)).unwrap();
    }

    fn assignment(&self) -> String {
        let state = self.state();
        format!(
            "{:?} +{:?} -{:?}",
            state.replicas, state.adding, state.removing
        )
    }
}

#[test]
fn a_move_completes_once_the_new_replicas_are_in_sync_and_takes_the_leader_along() {
    let mut story = Story::with_spares();
    story.fence(&[3]);
    story.reassign(&[4, 2, 3]);
    assert_eq!(story.assignment(), "[4, 2, 3, 1] +[4] -[1]");
    assert_eq!(story.state().leader_epoch, LeaderEpoch(0));

    story.propose(&[1, 2, 4]);
    assert_eq!(story.assignment(), "[4, 2, 3] +[] -[]");
    assert_eq!(story.shown(), "leader 4 isr [4, 2] elr [] last []");
}

#[test]
fn a_move_never_completes_below_the_minimum_isr() {
    let mut story = Story::with_spares();
    story.configure("min.insync.replicas", "3");
    story.fence(&[3]);
    story.reassign(&[4, 2, 3]);
    story.propose(&[1, 2, 4]);
    assert_eq!(story.assignment(), "[4, 2, 3, 1] +[4] -[1]");

    story.restart(3, Stop::Clean);
    story.propose(&[1, 2, 3, 4]);
    assert_eq!(story.shown(), "leader 4 isr [4, 2, 3] elr [] last []");
}

#[test]
fn a_smaller_factor_waits_for_its_whole_target() {
    let mut story = Story::with_spares();
    story.configure("min.insync.replicas", "1");
    story.fence(&[3]);
    story.reassign(&[2, 3]);
    assert_eq!(story.assignment(), "[2, 3, 1] +[] -[1]");
}

#[test]
fn reordering_keeps_the_leader_and_its_epoch_and_a_departure_raises_that() {
    let mut story = Story::with_spares();
    story.reassign(&[3, 1, 2]);
    assert_eq!(story.shown(), "leader 1 isr [3, 1, 2] elr [] last []");
    assert_eq!(story.state().leader_epoch, LeaderEpoch(0));
    story.reassign(&[3, 1]);
    assert_eq!(story.shown(), "leader 1 isr [3, 1] elr [] last []");
    assert_eq!(story.state().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_proposal_from_before_a_removal_cannot_admit_the_broker_when_it_is_added_again() {
    let mut story = Story::with_spares();
    story.reassign(&[1, 2, 4]);
    let late = story.proposal(&[1, 2, 3, 4]);
    story.cancel().unwrap();
    story.reassign(&[1, 2, 4]);
    assert_eq!(story.deliver(&late), Err(ErrorCode::FencedLeaderEpoch));
}

#[test]
fn new_replicas_raise_the_minimum_isr_only_once_they_are_in_sync() {
    let mut story = Story::with_spares();
    let minimum = |story: &Story| story.draft.rules_of(orders()).unwrap().min_isr;
    story.reassign(&[1]);
    story.reassign(&[4, 5]);
    assert_eq!(minimum(&story), 1);
    story.propose(&[1, 4, 5]);
    assert_eq!(minimum(&story), 2);
}

#[test]
fn a_smaller_factor_waits_for_an_eligible_replica_to_be_in_sync() {
    let mut story = Story::with_spares();
    story.fence(&[3, 2]);
    story.reassign(&[2]);
    story.fence(&[1]);
    assert_eq!(story.shown(), "leader -1 isr [] elr [2, 1] last []");
    story.restart(2, Stop::Clean);
    assert_eq!(story.assignment(), "[2] +[] -[]");
    assert_eq!(story.shown(), "leader 2 isr [2] elr [] last []");
}

#[test]
fn a_damaged_replica_is_not_left_as_the_only_one() {
    let mut story = Story::with_spares();
    story.fence(&[2, 3]);
    story.restart(3, Stop::Crash);
    story.report_damage(NodeId(1), &BTreeSet::from([orders()]));
    story.reassign(&[1]);
    assert_eq!(story.assignment(), "[1, 2, 3] +[] -[2, 3]");
    story.report_damage(NodeId(1), &BTreeSet::new());
    assert_eq!(story.assignment(), "[1] +[] -[]");
}

#[test]
fn a_new_target_drops_what_the_old_one_added_and_cancelling_restores_the_first_replicas() {
    let mut story = Story::with_spares();
    assert_eq!(story.cancel(), Err(ErrorCode::NoReassignmentInProgress));
    story.reassign(&[1, 2, 4]);
    story.reassign(&[1, 2, 5]);
    assert_eq!(story.assignment(), "[1, 2, 5, 3] +[5] -[3]");
    story.cancel().unwrap();
    assert_eq!(story.assignment(), "[1, 2, 3] +[] -[]");
}

#[test]
fn a_new_replica_that_the_minimum_depends_on_stays_until_the_others_are_back() {
    let mut story = Story::with_spares();
    story.reassign(&[4, 5]);
    story.propose(&[1, 2, 3, 4]);
    story.fence(&[2, 3]);
    assert_eq!(story.cancel(), Err(ErrorCode::InvalidReplicaAssignment));
    story.fence(&[4]);
    assert_eq!(story.cancel(), Err(ErrorCode::InvalidReplicaAssignment));

    story.reassign(&[1, 2]);
    assert_eq!(story.assignment(), "[1, 2, 4, 5, 3] +[4, 5] -[4, 5, 3]");
    story.restart(2, Stop::Clean);
    story.propose(&[1, 2]);
    assert_eq!(story.assignment(), "[1, 2] +[] -[]");
}

#[test]
fn only_unclean_election_lets_a_cancellation_drop_the_last_complete_copy() {
    let mut story = Story::with_spares();
    story.configure("min.insync.replicas", "1");
    story.reassign(&[4, 5]);
    story.propose(&[1, 4]);
    story.fence(&[1]);
    assert_eq!(story.cancel(), Err(ErrorCode::InvalidReplicaAssignment));
    story.restart(4, Stop::Crash);
    assert_eq!(story.cancel(), Err(ErrorCode::InvalidReplicaAssignment));

    story.configure("unclean.leader.election.enable", "true");
    story.cancel().unwrap();
    assert_eq!(story.shown(), "leader 2 isr [2] elr [] last []");
}

#[test]
fn bad_targets_are_refused() {
    let mut story = Story::with_spares();
    let mut refusal = |target: &[i32]| {
        let started = reassignment::start(&mut story.draft, orders(), &ids(target), false);
        started.unwrap_err().error_code()
    };
    for target in [&[][..], &[1, 1, 2], &[1, 2, 9]] {
        assert_eq!(refusal(target), ErrorCode::InvalidReplicaAssignment);
    }
    assert_eq!(refusal(&[1, 2]), ErrorCode::InvalidReplicationFactor);
}

#[test]
fn a_move_off_the_only_copy_can_be_cancelled_when_that_is_damaged() {
    let mut story = Story::with_spares();
    story.reassign(&[1]);
    story.report_damage(NodeId(1), &[orders()].into());
    story.reassign(&[2]);
    story.cancel().unwrap();
    assert_eq!(story.assignment(), "[1] +[] -[]");
}
