//! Chapters on who may commit, and on what is kept of a commit.

use pawl_tests::apache::text;
use pawl_tests::wait_for;

use super::compare;
use super::member::{Member, position};

#[test]
fn commits_are_fenced_alike() {
    compare("fencing", |kafka, log, name| {
        kafka.prepare_topic(name, 1, &[]);
        let mut outsider = Member::new(kafka, name, "outsider");
        let mut b = Member::new(kafka, name, "b");
        let mut reader = kafka.another();
        // Each attempt has an offset of its own, and what is stored after it is compared too.
        let mut offset = 0;
        let mut attempt = |step: &str, member: &mut Member| {
            offset += 1;
            let answer = member.commit(name, offset);
            log.note(step, format!("{answer}, then {}", reader.committed(name, None)));
        };

        attempt("an unknown group, with a generation", &mut outsider.but(|it| it.generation = 1));
        attempt("an unknown group, with none", &mut outsider);
        attempt("an empty group, with none", &mut outsider);
        attempt("an empty group, with a generation", &mut outsider.but(|it| it.generation = 1));

        let mut a = Member::new(kafka, name, "a");
        a.enter();
        attempt("while completing", &mut a);
        attempt("while completing, in a wrong generation", &mut a.but(|a| a.generation = 7));
        a.sync(&[]);
        attempt("while stable, for a partition that it was not given", &mut a);
        attempt("an earlier generation", &mut a.but(|a| a.generation -= 1));
        attempt("a later generation", &mut a.but(|a| a.generation += 1));
        attempt("a member with no generation", &mut a.but(|a| a.generation = -1));
        attempt("an unknown member", &mut a.but(|a| a.join.member_id = text("stranger")));
        attempt("an outsider while there are members", &mut outsider);

        b.knock(kafka);
        attempt("while preparing", &mut a);
        attempt("an outsider while preparing", &mut outsider);
        let mut earlier = a.but(|_| ());
        a.join();
        b.finish_join();
        a.sync(&[]);
        attempt("in the generation before the rebalance", &mut earlier);
        attempt("a follower that has not synced", &mut b);
        a.leave();
        attempt("after leaving", &mut a);
        b.leave();
        attempt("after the last has left", &mut b);
        attempt("an outsider after that", &mut outsider);

        let mut old = outsider.but(|it| it.join.group_instance_id = Some(text("instance")));
        let mut new = old.but(|_| ());
        old.join();
        old.sync(&[]);
        attempt("a static member", &mut old);
        new.join();
        attempt("a replaced static member", &mut old);
        attempt("its replacement", &mut new);
    });
}

#[test]
fn commits_are_stored_alike() {
    compare("stored", |kafka, log, name| {
        kafka.prepare_topic(name, 3, &[]);
        let mut client = Member::new(kafka, name, "outsider");
        let first_two = Some((name, &[0, 1][..]));
        log.note("an unknown group", kafka.committed(name, first_two));
        log.note("all of an unknown group", kafka.committed(name, None));

        let noted =
            |partition, metadata: &str| position(partition, 5).with_committed_metadata(Some(text(metadata)));
        for (step, partitions) in [
            ("with metadata and an epoch", vec![noted(0, "map").with_committed_leader_epoch(3)]),
            ("backwards, without them", vec![position(0, 2)]),
            ("null metadata", vec![position(0, 3).with_committed_metadata(None)]),
            ("a negative offset", vec![position(0, -1)]),
            ("4,096 characters", vec![noted(0, &"a".repeat(4096))]),
            ("4,097 beside a good one", vec![noted(0, &"b".repeat(4097)), noted(1, "good")]),
            ("4,096 characters of two bytes", vec![noted(0, &"é".repeat(4096))]),
            ("an unknown partition beside a good one", vec![position(0, 8), position(3, 8)]),
            ("one partition twice", vec![position(0, 10), position(0, 9)]),
        ] {
            log.note(step, client.commit_all(name, partitions));
            log.note(format!("stored after {step}"), kafka.committed(name, first_two));
        }
        log.note("commit to an unknown topic", client.commit("conformance-absent", 1));
        log.note("fetch of an unknown topic", kafka.committed(name, Some(("conformance-absent", &[0]))));
        log.note("fetch of an unknown partition", kafka.committed(name, Some((name, &[3]))));
        log.note("all", kafka.committed(name, None));

        kafka.delete_topic(name);
        wait_for("a deleted topic's commits to go", || {
            kafka.committed(name, None).ends_with("[]").then_some(())
        });
        kafka.prepare_topic(name, 1, &[]);
        log.note("a topic that was created again", kafka.committed(name, Some((name, &[0]))));
    });
}
