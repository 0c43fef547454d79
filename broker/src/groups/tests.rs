//! What depends on time, on a clock that the test moves. The rest is compared with Apache Kafka.

use super::*;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

#[test]
fn a_member_that_only_sends_heartbeats_is_left_behind_by_a_rebalance() {
    let (mut groups, start) = new();
    let laggard = settle(&mut groups, None, start);
    let mut newcomer = join(&mut groups, None, start);

    for second in 1..REBALANCE.as_secs() {
        let now = start + Duration::from_secs(second);
        groups.expire(now);
        assert_eq!(group(&mut groups).heartbeat(caller(&laggard, None), now), Err(RebalanceInProgress));
        assert!(newcomer.try_recv().is_err());
    }
    groups.expire(start + REBALANCE);
    assert_eq!(newcomer.try_recv().unwrap().unwrap().members.len(), 1);
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let (mut groups, start) = new();
    let leader = join(&mut groups, None, start).try_recv().unwrap().unwrap();
    let almost = start + REBALANCE - Duration::from_secs(1);
    group(&mut groups).heartbeat(caller(&leader, None), almost).unwrap();

    assert_eq!(groups.expire(almost), Some(start + REBALANCE));
    assert_eq!(groups.expire(start + REBALANCE), None);
    assert!(group(&mut groups).is_empty());
}

#[test]
fn a_replaced_static_member_cannot_commit() {
    let (mut groups, now) = new();
    let former = settle(&mut groups, Some("a"), now);
    let present = settle(&mut groups, Some("a"), now);

    assert_eq!(present.generation, former.generation);
    assert_eq!(groups.admit_commit("g", caller(&former, Some("a")), now), Err(FencedInstanceId));
    assert_eq!(groups.admit_commit("g", caller(&present, Some("a")), now), Ok(()));
}

#[test]
fn sessions_start_afresh_after_an_outage() {
    let (mut groups, start) = new();
    settle(&mut groups, None, start);
    let back = start + 10 * SESSION;
    groups.resume(back);
    assert_eq!(groups.expire(back), Some(back + SESSION));
}

#[test]
fn the_retention_of_offsets_begins_when_the_last_member_has_gone() {
    let (mut groups, start) = new();
    settle(&mut groups, None, start);
    let unused_since = |groups: &Groups| groups.get("g").unwrap().offset_unused_since("t", start);
    assert_eq!(unused_since(&groups), None);
    groups.expire(start + SESSION);
    assert_eq!(unused_since(&groups), Some(start + SESSION));

    groups.forget_idle(|_| false);
    assert!(groups.get("g").is_some());
    groups.forget_idle(|_| true);
    assert!(groups.get("g").is_none());
}

#[test]
fn groups_and_members_past_their_limits_are_refused() {
    let (mut groups, now) = new();
    for _ in 0..limits::GROUP_MEMBERS {
        groups.join("g", Application { takes_id_first: true, ..application(None) }, now).unwrap();
    }
    assert_eq!(groups.join("g", application(None), now).err(), Some(GroupMaxSizeReached));

    let mut commit = |id: usize| groups.admit_commit(&id.to_string(), Caller::new("", None, -1), now);
    (1..limits::GROUPS).try_for_each(&mut commit).unwrap();
    assert_eq!(commit(0), Err(PolicyViolation));
}

fn new() -> (Groups, Instant) {
    let now = Instant::now();
    (Groups::new(Duration::ZERO, std::iter::empty(), now), now)
}

fn group(groups: &mut Groups) -> &mut Group {
    groups.of_member("g").unwrap()
}

fn application(instance_id: Option<&str>) -> Application {
    Application {
        member_id: String::new(),
        instance_id: instance_id.map(Into::into),
        client_id: "test".into(),
        host: [127, 0, 0, 1].into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: vec![Protocol { name: "range".into(), metadata: Default::default() }],
        takes_id_first: false,
        can_skip_assignment: false,
    }
}

fn join(groups: &mut Groups, instance_id: Option<&str>, now: Instant) -> Pending<Joined> {
    match groups.join("g", application(instance_id), now).unwrap() {
        Admission::Admitted(pending) => pending,
        Admission::IdRequired(_) => panic!("the member did not offer to take an id first"),
    }
}

/// Joins and syncs, as the only member.
fn settle(groups: &mut Groups, instance_id: Option<&str>, now: Instant) -> Joined {
    let joined = join(groups, instance_id, now).try_recv().unwrap().unwrap();
    group(groups).sync(caller(&joined, instance_id), [None; 2], &BTreeMap::new(), now).unwrap();
    joined
}

fn caller<'a>(joined: &'a Joined, instance_id: Option<&'a str>) -> Caller<'a> {
    Caller::new(&joined.member_id, instance_id, joined.generation)
}
