//! Look-ups that run under a deadline, and are remembered.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::deadline;

const CAPACITY: usize = 2048;
/// An answer that nobody asked for in this long is dropped when room is needed.
const UNUSED: Duration = Duration::from_mins(15);
/// Names seldom change, but a container can be renamed and a PV made again.
const REFRESH: Duration = Duration::from_mins(5);
/// A file that was missing may have been half-written. The wait doubles with each miss.
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// One dead filesystem must not use up all the threads that [`deadline`] allows the process.
const MAX_STUCK: usize = 4;

/// What a look-up learned.
pub struct Found<T> {
    pub value: T,
    /// Whether the files said all that they can.
    pub complete: bool,
}

type Answer<V> = Arc<OnceLock<Option<Found<V>>>>;

struct Entry<V> {
    found: Option<Found<V>>,
    /// Where a look-up that outran its deadline will leave its answer.
    awaited: Option<Answer<V>>,
    used: Instant,
    stale: Instant,
    retry: Duration,
}

impl<V> Entry<V> {
    fn new(now: Instant) -> Self {
        Self {
            found: None,
            awaited: None,
            used: now,
            stale: now,
            retry: FIRST_RETRY,
        }
    }

    /// Takes the awaited answer if its thread has finished; says whether nothing is awaited now.
    fn collect(&mut self, now: Instant) -> bool {
        let Some(awaited) = self.awaited.take() else {
            return true;
        };
        match Arc::try_unwrap(awaited).map(OnceLock::into_inner) {
            Ok(Some(answer)) => self.learn(answer, now),
            // The thread was never started.
            Ok(None) => {}
            Err(awaited) => self.awaited = Some(awaited),
        }
        self.awaited.is_none()
    }

    fn learn(&mut self, answer: Option<Found<V>>, now: Instant) {
        let complete = |found: &Option<Found<V>>| found.as_ref().is_some_and(|f| f.complete);
        if complete(&answer) || !complete(&self.found) {
            self.found = answer;
        }
        if complete(&self.found) {
            self.stale = now + REFRESH;
        } else {
            self.stale = now + self.retry;
            self.retry = REFRESH.min(self.retry * 2);
        }
    }
}

pub struct Cache<K, V> {
    entries: HashMap<K, Entry<V>>,
    /// Each running look-up holds a clone.
    running: Arc<()>,
    late: bool,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            running: Arc::default(),
            late: false,
        }
    }
}

impl<K, V> Cache<K, V>
where
    K: Clone + Eq + Hash + Send + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// The best answer so far. `look_up` runs only if that is stale, and never twice at once.
    pub fn get(
        &mut self,
        key: &K,
        deadline: Instant,
        look_up: impl FnOnce(&K) -> Option<Found<V>> + Send + 'static,
    ) -> Option<V> {
        let now = Instant::now();
        if self.entries.len() >= CAPACITY && !self.entries.contains_key(key) {
            self.make_room(now);
        }
        let entry = self
            .entries
            .entry(key.clone())
            .or_insert_with(|| Entry::new(now));
        entry.used = now;
        if entry.collect(now) && entry.stale <= now && Arc::strong_count(&self.running) <= MAX_STUCK
        {
            let answer = Answer::default();
            entry.awaited = Some(Arc::clone(&answer));
            let (key, running) = (key.clone(), Arc::clone(&self.running));
            // A look-up that hangs leaves some time for the names after it.
            let share = deadline.saturating_duration_since(now) * 3 / 4;
            // Whether it was in time shows in `answer`.
            let _ = deadline::before(now + share, move || {
                answer.get_or_init(|| look_up(&key));
                drop((answer, running));
            });
            entry.collect(now);
        }
        let found = entry.found.as_ref();
        if entry.stale <= now && !found.is_some_and(|found| found.complete) {
            let running = Arc::strong_count(&self.running) - 1;
            tracing::debug!(running, "a look-up of names had no time or no thread");
            self.late = true;
        }
        found.map(|found| found.value.clone())
    }

    pub fn take_late(&mut self) -> bool {
        std::mem::take(&mut self.late)
    }

    /// Frees at least a quarter, so that the cost of choosing is spread over many insertions.
    fn make_room(&mut self, now: Instant) {
        let mut uses: Vec<_> = self.entries.values().map(|entry| entry.used).collect();
        let (_, &mut oldest_kept, _) = uses.select_nth_unstable(CAPACITY / 4);
        self.entries
            .retain(|_, entry| entry.used > oldest_kept && now - entry.used < UNUSED);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::collect::identity::fixtures::in_time;

    fn answer(value: u32, complete: bool) -> impl FnOnce(&usize) -> Option<Found<u32>> + Send {
        move |_| Some(Found { value, complete })
    }

    fn age(cache: &mut Cache<usize, u32>) {
        for entry in cache.entries.values_mut() {
            entry.stale = Instant::now();
        }
    }

    #[test]
    fn an_answer_is_kept_until_a_complete_one_replaces_it() {
        let mut cache = Cache::default();
        assert_eq!(cache.get(&0, in_time(), answer(1, false)), Some(1));
        age(&mut cache);
        assert_eq!(cache.get(&0, in_time(), answer(2, true)), Some(2));
        assert_eq!(cache.get(&0, in_time(), answer(3, true)), Some(2));
        age(&mut cache);
        assert_eq!(cache.get(&0, in_time(), answer(4, false)), Some(2));
        age(&mut cache);
        assert_eq!(cache.get(&0, in_time(), answer(5, true)), Some(5));
        assert!(!cache.take_late());
    }

    #[test]
    fn a_hung_look_up_is_not_repeated_and_its_answer_still_counts() {
        let mut cache = Cache::default();
        let (wake, asleep) = mpsc::channel();
        let soon = Instant::now() + Duration::from_millis(500);
        let hung = move |key: &usize| answer(asleep.recv().unwrap(), true)(key);
        assert_eq!(cache.get(&0, soon, hung), None);
        assert!(cache.take_late());
        assert_eq!(cache.get(&1, in_time(), answer(1, true)), Some(1));
        assert!(!cache.take_late());
        assert_eq!(cache.get(&0, in_time(), answer(2, true)), None);
        assert!(cache.take_late());

        wake.send(3).unwrap();
        while Arc::strong_count(&cache.running) > 1 {
            std::thread::yield_now();
        }
        assert_eq!(cache.get(&0, in_time(), answer(4, true)), Some(3));
    }

    #[test]
    fn a_look_up_that_had_no_time_is_made_later() {
        let mut cache = Cache::default();
        assert_eq!(cache.get(&0, Instant::now(), answer(1, true)), None);
        assert!(cache.take_late());
        assert_eq!(cache.get(&0, in_time(), answer(2, true)), Some(2));
    }

    #[test]
    fn what_is_in_use_survives_churn() {
        let mut cache = Cache::default();
        cache.get(&0, in_time(), answer(1, true));
        for key in 1..3 * CAPACITY {
            cache.get(&key, Instant::now(), answer(2, true));
            assert_eq!(cache.get(&0, in_time(), answer(3, true)), Some(1));
            assert!(cache.entries.len() <= CAPACITY);
        }
    }
}
