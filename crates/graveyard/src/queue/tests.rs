use std::collections::BTreeMap;

use super::*;

fn queue(capacity: usize) -> Queue {
    Queue::new((0..capacity).map(|_| Slot::default()).collect::<Vec<_>>().leak())
}

fn add(queue: &mut Queue, number: u32) {
    let record = Record { inside: u64::from(number) * 10, end: u64::from(number) * 10 + 5 };
    queue.add_waiting(crate::grave::example(number % 3, number, 100), record);
}

fn numbers(graves: &[(SlotId, Grave)]) -> Vec<u32> {
    graves.iter().map(|(_, grave)| grave.locator.number).collect()
}

#[test]
fn a_grave_that_arrives_during_a_round_waits_for_the_next() {
    let mut queue = queue(4);
    add(&mut queue, 1);
    add(&mut queue, 2);
    let (backlog, round) = queue.begin_round().unwrap();
    add(&mut queue, 3);
    assert_eq!(numbers(&round), [1, 2]);
    assert_eq!((backlog.record.inside, backlog.record.end), (10, 25));
    assert!(queue.unreaped().unwrap().record.is_overdue(11));
    assert!(!queue.unreaped().unwrap().record.is_overdue(10));

    round.iter().for_each(|&(id, _)| queue.finish_unlink(id, 0, 0));
    queue.end_round();
    assert!(!queue.unreaped().unwrap().record.is_overdue(11));
    assert_eq!(numbers(&queue.begin_round().unwrap().1), [3]);
}

#[test]
fn a_grave_whose_unlink_began_is_never_reaped_again() {
    let mut queue = queue(4);
    add(&mut queue, 1);
    add(&mut queue, 2);
    let (_, round) = queue.begin_round().unwrap();
    queue.begin_unlink(round[0].0);
    queue.take_back();
    assert_eq!(numbers(&queue.begin_round().unwrap().1), [2]);
    assert_eq!(numbers(&queue.take_reaped()), [1]);
}

#[test]
fn random_use_loses_no_grave_and_no_byte() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut queue = queue(8);
        let mut model = BTreeMap::new();
        let (mut round, mut shrinking) = (Vec::<(SlotId, Grave)>::new(), Vec::new());
        for number in 1..300 {
            match random.u8(..12) {
                0..4 if queue.has_room_for(1, 1) => {
                    add(&mut queue, number);
                    model.insert(number, 100);
                }
                0..4 => assert_eq!(model.len(), 8, "seed {seed}"),
                4..6 if round.is_empty() => {
                    queue.end_round();
                    round = queue.begin_round().map_or(Vec::new(), |(_, graves)| graves);
                }
                4..9 if let Some((id, grave)) = round.pop() => {
                    let renamed = random.u32(..2);
                    queue.finish_unlink(id, renamed, 70);
                    model.insert(grave.locator.number, 70);
                    model.retain(|&number, _| renamed > 0 || number != grave.locator.number);
                }
                9..11 => {
                    shrinking.extend(queue.take_reaped());
                    if let Some((id, grave)) = shrinking.pop() {
                        queue.release(id);
                        model.remove(&grave.locator.number);
                    }
                }
                11 => {
                    queue.take_back();
                    (round, shrinking) = (Vec::new(), Vec::new());
                }
                _ => {}
            }
            let graves: Vec<_> = queue.copy(0, 8).into_iter().flatten().map(|(_, g)| g).collect();
            let found: BTreeMap<_, _> =
                graves.iter().map(|g| (g.locator.number, g.bytes)).collect();
            assert_eq!((queue.len(), &found), (model.len(), &model), "seed {seed}");
            let pending: u64 = queue.pending().iter().map(|pending| pending.bytes).sum();
            assert_eq!(pending, model.values().sum::<u64>(), "seed {seed}");
            for grave in graves.iter().filter(|grave| !grave.is_reaped()) {
                let redo = u64::from(grave.locator.number) * 10 + 1;
                assert!(queue.unreaped().unwrap().record.is_overdue(redo), "seed {seed}");
            }
        }
    }
}
