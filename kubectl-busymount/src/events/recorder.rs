//! Writes notices as Events: one for each object and volume, however long the trouble lasts.

use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::notices::{Audience, Notice};
use crate::api::objects::Event;
use crate::api::{Api, Error, Resource};

/// An Event expires after an hour. One whose message has changed is written sooner.
const REPEAT_AFTER: SignedDuration = SignedDuration::from_mins(10);
const CHANGE_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// In one round. The others follow in the next.
const MAX_WRITES: usize = 100;
const PACE: Duration = Duration::from_millis(200);

/// Knows what it has written, by the Event's name, and forgets what has ended.
#[derive(Default)]
pub(super) struct Recorder(HashMap<String, Event>);

impl Recorder {
    /// One that is refused does not hold up the others. The first refusal is returned.
    pub async fn record(&mut self, api: &Api, notices: Vec<Notice>) -> Result<(), Error> {
        let (mut known, mut writes, mut refusal) = (std::mem::take(&mut self.0), 0, None);
        for notice in notices {
            let (name, now) = (name(&notice), Timestamp::now());
            if self.0.contains_key(&name) {
                continue;
            }
            let mut event = known.remove(&name).unwrap_or_default();
            if writes < MAX_WRITES && is_due(&event, &notice, now) {
                writes += 1;
                tokio::time::sleep(PACE).await;
                event = write(api, &name, &notice, now)
                    .await
                    .unwrap_or_else(|error| {
                        refusal.get_or_insert(error);
                        // So that it is tried again in a minute, and gives way to others until then.
                        Event {
                            last_timestamp: Some(now),
                            ..Event::default()
                        }
                    });
            }
            self.0.insert(name, event);
        }
        refusal.map_or(Ok(()), Err)
    }
}

/// The same after a restart, which therefore makes no second Event.
fn name(notice: &Notice) -> String {
    let hash = Sha256::digest(format!(
        "{} {} {}",
        notice.audience as u8, notice.uid, notice.topic
    ));
    format!("busymount.{hash:.24x}")
}

fn is_due(event: &Event, notice: &Notice, now: Timestamp) -> bool {
    let pause = if event.message == notice.message {
        REPEAT_AFTER
    } else {
        CHANGE_AFTER
    };
    (event.last_timestamp).is_none_or(|last| now.duration_since(last) >= pause)
}

/// Returns the Event as the cluster now has it.
async fn write(api: &Api, name: &str, notice: &Notice, now: Timestamp) -> Result<Event, Error> {
    let namespace = notice.namespace.as_deref().unwrap_or("default");
    let (time, message) = (now.strftime("%FT%TZ").to_string(), &notice.message);
    let count = match api
        .get::<Event>(Resource::EVENTS, Some(namespace), name)
        .await?
    {
        Some(event) if !is_due(&event, notice, now) => return Ok(event),
        Some(event) => {
            let count = event.count.saturating_add(1);
            let change = json!({"message": message, "count": count, "lastTimestamp": time});
            api.patch(Resource::EVENTS, namespace, name, &change)
                .await?;
            count
        }
        None => {
            let (kind, reason) = match notice.audience {
                Audience::WaitingPod => ("Pod", "VolumeStuck"),
                Audience::Node => ("Node", "VolumeStuck"),
                Audience::Claim => ("PersistentVolumeClaim", "VolumeStuck"),
                Audience::Holder => ("Pod", "HoldsVolume"),
            };
            let object = json!({
                "apiVersion": "v1", "kind": kind, "namespace": notice.namespace, "name": notice.name, "uid": notice.uid,
            });
            let event = json!({
                "metadata": {"name": name},
                "involvedObject": object,
                "type": "Warning",
                "reason": reason,
                "message": message,
                "source": {"component": "busymount", "host": notice.node},
                "count": 1,
                "firstTimestamp": time,
                "lastTimestamp": time,
            });
            api.create(Resource::EVENTS, namespace, &event).await?;
            1
        }
    };
    Ok(Event {
        message: message.clone(),
        count,
        last_timestamp: Some(now),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_written_again_after_ten_minutes_or_with_news_after_one() {
        let notice = Notice {
            audience: Audience::Claim,
            namespace: None,
            name: String::new(),
            uid: String::new(),
            topic: String::new(),
            node: String::new(),
            message: "blocked".into(),
        };
        let now = Timestamp::UNIX_EPOCH;
        assert!(is_due(&Event::default(), &notice, now));
        for (message, age, expected) in [
            ("blocked", 599, false),
            ("blocked", 600, true),
            ("leaked", 59, false),
            ("leaked", 60, true),
        ] {
            let event = Event {
                message: message.into(),
                count: 1,
                last_timestamp: Some(now - SignedDuration::from_secs(age)),
            };
            assert_eq!(is_due(&event, &notice, now), expected, "{message} {age}");
        }
    }
}
