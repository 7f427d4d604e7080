//! What becomes of a worker that cannot start, dies or hangs.
//!
//! | The worker | Without `--keep-running` | With it |
//! |---|---|---|
//! | cannot start, or dies | the process exits | it is started again, after a pause that doubles |
//! | hangs | `/healthz` fails, and then the process exits | `/healthz` fails, until it moves again |

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Error, anyhow};
use tokio::time::{Instant, sleep};

use super::status::{SharedStatus, Status};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// Looks are counted, and not time: a process that was stopped as a whole has not hung.
const LOOK_EVERY: Duration = Duration::from_secs(15);
const LOOKS_UNTIL_HUNG: u32 = 3;
const LOOKS_UNTIL_EXIT: u32 = 8;
/// A step that has used this much processor time is going in circles.
const LONGEST_STEP: Duration = Duration::from_mins(2);

/// The worker beats after each step. On a starved node a step can take minutes, and ending it then
/// would lose the incident's history, so a worker that is using the processor counts as alive too.
#[derive(Clone, Default)]
pub(super) struct Heartbeat(Arc<Signs>);

#[derive(Default)]
struct Signs {
    has_stepped: AtomicBool,
    effort: OnceLock<Box<dyn Fn() -> Duration + Send + Sync>>,
}

impl Heartbeat {
    pub fn beat(&self) {
        self.0.has_stepped.store(true, Ordering::Relaxed);
    }

    /// `effort` gives the processor time that the worker has used.
    pub fn measure_by(&self, effort: impl Fn() -> Duration + Send + Sync + 'static) {
        self.0.effort.get_or_init(|| Box::new(effort));
    }
}

/// `start` runs a worker until it ends. This returns only when the process should exit.
pub(super) async fn supervise(
    mut start: impl AsyncFnMut(Heartbeat) -> Error,
    keep_running: bool,
    shared: &SharedStatus,
) -> Error {
    let (mut pause, mut last_problem) = (FIRST_PAUSE, None);
    loop {
        let (heartbeat, started) = (Heartbeat::default(), Instant::now());
        let error = tokio::select! {
            error = start(heartbeat.clone()) => error,
            error = watch(&heartbeat, keep_running, shared) => error,
        };
        if !keep_running {
            return error;
        }
        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        let problem = Some(format!("{error:#}"));
        if shared.read().up || problem != last_problem {
            tracing::error!(
                event = "not_tracing",
                "{error:#}. Staying up with busymount_up 0, and trying again"
            );
        }
        last_problem.clone_from(&problem);
        shared.post(Status {
            problem,
            ..Status::default()
        });
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A thread cannot be killed, so one that hangs is never replaced within the process.
async fn watch(heartbeat: &Heartbeat, keep_running: bool, shared: &SharedStatus) -> Error {
    const PROBLEM: &str = "the census thread has hung";
    let (mut missed, mut at_last_look, mut at_last_step) = (0_u32, Duration::ZERO, Duration::ZERO);
    loop {
        sleep(LOOK_EVERY).await;
        let effort = heartbeat
            .0
            .effort
            .get()
            .map_or(Duration::ZERO, |effort| effort());
        let has_stepped = heartbeat.0.has_stepped.swap(false, Ordering::Relaxed);
        let is_working = effort > at_last_look && effort < at_last_step + LONGEST_STEP;
        at_last_look = effort;
        if has_stepped {
            at_last_step = effort;
        }
        missed = if has_stepped || is_working {
            0
        } else {
            missed.saturating_add(1)
        };
        if missed == LOOKS_UNTIL_HUNG {
            tracing::error!(
                event = "not_tracing",
                "{PROBLEM}, so /healthz fails and busymount_up is 0"
            );
            shared.post(Status {
                problem: Some(PROBLEM.to_owned()),
                hung: true,
                ..Status::default()
            });
        } else if missed == LOOKS_UNTIL_EXIT && !keep_running {
            return anyhow!(PROBLEM);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::timeout;

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test(start_paused = true)]
    async fn a_dead_worker_is_started_again_ever_more_slowly() {
        let (shared, began, mut starts) = (SharedStatus::default(), Instant::now(), Vec::new());
        let dies = async |_| {
            starts.push(began.elapsed().as_secs());
            anyhow!("died")
        };

        assert!(timeout(HOUR, supervise(dies, true, &shared)).await.is_err());

        assert_eq!(starts[..4], [0, 2, 6, 14]);
        assert_eq!(starts[12] - starts[11], LONGEST_PAUSE.as_secs());
        let status = shared.read();
        assert_eq!(
            (status.up, status.hung, status.problem.as_deref()),
            (false, false, Some("died"))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn without_keep_running_a_dead_or_hung_worker_ends_the_process() {
        let shared = SharedStatus::default();
        assert_eq!(
            supervise(async |_| anyhow!("died"), false, &shared)
                .await
                .to_string(),
            "died"
        );
        assert!(
            supervise(async |_| pending().await, false, &shared)
                .await
                .to_string()
                .contains("hung")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_starved_worker_is_not_hung_and_a_spinning_one_is() {
        for (share, hung) in [(200, false), (1, true)] {
            let shared = SharedStatus::default();
            let worker = async |heartbeat: Heartbeat| {
                let began = Instant::now();
                heartbeat.measure_by(move || began.elapsed() / share);
                pending().await
            };
            assert!(
                timeout(HOUR, supervise(worker, true, &shared))
                    .await
                    .is_err()
            );
            assert_eq!(shared.read().hung, hung);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_worker_that_stops_beating_is_hung() {
        for (beats, hung) in [(u32::MAX, false), (100, true)] {
            let shared = SharedStatus::default();
            let worker = async |heartbeat: Heartbeat| {
                for _ in 0..beats {
                    heartbeat.beat();
                    sleep(Duration::from_secs(4)).await;
                }
                pending().await
            };
            assert!(
                timeout(HOUR, supervise(worker, true, &shared))
                    .await
                    .is_err()
            );
            assert_eq!(shared.read().hung, hung);
        }
    }
}
