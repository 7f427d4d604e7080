//! Keeping slow and silent clients from using anything up.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::task::AbortHandle;

/// How long to wait after a failed `accept`, which fails again at once while descriptors are short.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The clients being served. When there are too many the oldest makes way, so that those who stall
/// cannot keep a newcomer out.
pub struct Connections {
    tasks: VecDeque<AbortHandle>,
    limit: usize,
    patience: Duration,
}

impl Connections {
    pub fn new(limit: usize, patience: Duration) -> Self {
        Self {
            tasks: VecDeque::new(),
            limit,
            patience,
        }
    }

    pub async fn serve(&mut self, client: impl Future<Output: Send> + Send + 'static) {
        self.tasks.retain(|task| !task.is_finished());
        if self.tasks.len() >= self.limit
            && let Some(oldest) = self.tasks.pop_front()
        {
            oldest.abort();
        }
        self.tasks
            .push_back(tokio::spawn(tokio::time::timeout(self.patience, client)).abort_handle());
        // A client that has sent its request gets its turn before the next can push it out.
        tokio::task::yield_now().await;
    }
}
