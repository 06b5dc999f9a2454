//! Finds data races, by keeping beside each cell the threads that last touched it.
//!
//! A [`Thread`] records the teams that it is in and the barriers that it has passed, and that alone
//! says whether two accesses are ordered. So a race is found whatever order the interpreter ran them
//! in. Two readers of a cell can stand for all, as in Raman et al.'s SPD3 (PLDI 2012).

use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

/// One execution of a parallel loop. It ends only when all its members have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Team(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Membership {
    team: Team,
    member: i64,
    barriers_passed: u64,
}

/// Its teams, from the outside in. The default is the thread that called the kernel.
#[derive(Clone, Debug, Default)]
pub struct Thread(Rc<[Membership]>);

impl Thread {
    /// A member of a team that this thread has started.
    pub fn member(&self, team: Team, member: i64) -> Thread {
        let own = Membership { team, member, barriers_passed: 0 };
        Thread(self.0.iter().copied().chain([own]).collect())
    }

    /// This thread, once every member of its innermost team has reached the next barrier.
    pub fn past_barrier(&self) -> Thread {
        let mut teams = self.0.to_vec();
        teams.last_mut().into_iter().for_each(|own| own.barriers_passed += 1);
        Thread(teams.into())
    }

    /// The depth of the team in which the two run side by side, or `None` if one follows the other.
    fn parts_from(&self, other: &Thread) -> Option<usize> {
        let depth = self.0.iter().zip(other.0.iter()).position(|(own, its)| own != its)?;
        let (own, its) = (self.0[depth], other.0[depth]);
        (own.team == its.team && own.barriers_passed == its.barriers_passed).then_some(depth)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    Read,
    /// An update too.
    Write,
}

/// Two members of one team touch a cell with nothing to order them, and one of them writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("thread {writer} writes a cell that thread {other} touches at the same time")]
pub struct Race {
    pub writer: i64,
    pub other: i64,
}

#[derive(Default)]
struct History {
    writer: Option<Thread>,
    /// Of those since the write, the two that part furthest out. Whoever races with another reader
    /// races with one of these.
    readers: Vec<Thread>,
}

/// What has touched each cell. `Cell` is whatever names one.
pub struct Shadow<Cell> {
    cells: HashMap<Cell, History>,
    teams: u64,
}

impl<Cell> Default for Shadow<Cell> {
    fn default() -> Self {
        Shadow { cells: HashMap::new(), teams: 0 }
    }
}

impl<Cell: Eq + Hash> Shadow<Cell> {
    pub fn new_team(&mut self) -> Team {
        self.teams += 1;
        Team(self.teams)
    }

    /// Accesses must come in an order that teams and barriers allow.
    pub fn record(&mut self, cell: Cell, thread: &Thread, touch: Touch) -> Result<(), Race> {
        if thread.0.is_empty() {
            return Ok(());
        }
        let History { writer, readers } = self.cells.entry(cell).or_default();
        let check = |writer: &Thread, other: &Thread| match writer.parts_from(other) {
            None => Ok(()),
            Some(depth) => {
                Err(Race { writer: writer.0[depth].member, other: other.0[depth].member })
            }
        };
        writer.iter().try_for_each(|writer| check(writer, thread))?;
        if touch == Touch::Write {
            readers.drain(..).try_for_each(|reader| check(thread, &reader))?;
            *writer = Some(thread.clone());
            return Ok(());
        }
        // A reader that this one follows is of no more use.
        readers.retain(|reader| reader.parts_from(thread).is_some());
        match &mut readers[..] {
            [first, second] if first.parts_from(thread) < first.parts_from(second) => {
                *second = thread.clone();
            }
            [_, _] => {}
            _ => readers.push(thread.clone()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::Touch::{Read, Write};
    use super::*;

    #[test]
    fn a_barrier_orders_the_members_of_its_own_team_alone() {
        let mut shadow = Shadow::default();
        let grid = shadow.new_team();
        let [near, far] = [0, 1].map(|block| {
            let (block, team) = (Thread::default().member(grid, block), shadow.new_team());
            [0, 1].map(|thread| block.member(team, thread))
        });
        let mut write_then_read = |cell: u8, reader: &Thread| {
            shadow.record(cell, &near[0], Write)?;
            shadow.record(cell, reader, Read)
        };
        let race = Err(Race { writer: 0, other: 1 });
        assert_eq!(write_then_read(0, &near[0]), Ok(()));
        assert_eq!(write_then_read(1, &near[1]), race);
        assert_eq!(write_then_read(2, &near[1].past_barrier()), Ok(()));
        assert_eq!(write_then_read(3, &far[0].past_barrier()), race);
    }

    /// The accesses of `thread` and of the teams that it starts, whose members are interleaved.
    fn random_accesses(random: &mut Rng, thread: &Thread) -> Vec<(Thread, Touch)> {
        let mut accesses = Vec::new();
        for _ in 0..random.u8(..3) {
            if thread.0.len() == 3 || random.bool() {
                accesses.push((thread.clone(), if random.u8(..6) == 0 { Write } else { Read }));
                continue;
            }
            let team = Team(random.u64(..));
            let mut members = Vec::from_iter((0..3).map(|member| thread.member(team, member)));
            for _ in 0..random.u8(1..3) {
                let own = members.iter().map(|member| random_accesses(random, member).into_iter());
                let mut pending = Vec::from_iter(own);
                while pending.iter().any(|rest| rest.len() > 0) {
                    accesses.extend(pending[random.usize(..3)].next());
                }
                members = members.iter().map(Thread::past_barrier).collect();
            }
        }
        accesses
    }

    #[test]
    fn two_readers_find_the_first_race_that_all_pairs_do() {
        for seed in 0..5000 {
            let accesses = random_accesses(&mut Rng::with_seed(seed), &Thread::default());
            let races = |at: &usize| {
                let (thread, touch) = &accesses[*at];
                let conflicts =
                    accesses[..*at].iter().filter(|(_, its)| [*its, *touch] != [Read; 2]);
                conflicts.into_iter().any(|(other, _)| other.parts_from(thread).is_some())
            };
            let mut shadow = Shadow::default();
            let found = accesses
                .iter()
                .position(|(thread, touch)| shadow.record((), thread, *touch).is_err());
            assert_eq!(found, (0..accesses.len()).find(races), "seed {seed}");
        }
    }
}
