//! `basic_auth_users`. bcrypt is slow on purpose, so it has a thread, and a password that was right
//! is remembered. A flood of wrong ones then costs one core, and does not delay a known scraper.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, thread};

use anyhow::{Context as _, Result, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;
use ring::hmac;
use tokio::sync::{mpsc, oneshot};

use crate::kernel::privileges;

/// Each step doubles the time. One more would outlast any client.
const MAX_COST: u32 = 18;

pub(super) struct Users(BTreeMap<String, Arc<User>>);

struct User {
    hash: String,
    /// Of the password that last matched. ring compares a tag in constant time.
    known: Mutex<Option<hmac::Tag>>,
}

impl Users {
    pub fn new(hashes: BTreeMap<String, Option<String>>) -> Result<Self> {
        let users = hashes.into_iter().map(|(name, hash)| {
            ensure!(
                !name.contains(':'),
                "put a space after the colon between a user and the hash"
            );
            let user = User::new(hash.unwrap_or_default().trim());
            let user = user.with_context(|| format!("{name:?}"))?;
            Ok((name, Arc::new(user)))
        });
        users.collect::<Result<_>>().map(Self)
    }

    /// A new certificate must not send a known scraper to the back of the queue.
    pub fn remember_from(&mut self, earlier: &Self) {
        for (name, user) in &mut self.0 {
            if let Some(same) = earlier.0.get(name).filter(|it| it.hash == user.hash) {
                *user = same.clone();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl User {
    fn new(hash: &str) -> Result<Self> {
        let parts = hash.parse::<bcrypt::HashParts>().ok();
        let parts = parts
            .context("the value must be a bcrypt hash. Make one with `htpasswd -nBC 10 USER`")?;
        ensure!(
            (4..=MAX_COST).contains(&parts.get_cost()),
            "the hash's cost must be from 4 to {MAX_COST}"
        );
        Ok(Self {
            hash: hash.to_owned(),
            known: Mutex::default(),
        })
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.hash.as_bytes())
    }

    fn knows(&self, password: &[u8]) -> bool {
        let known = *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.is_some_and(|tag| hmac::verify(&self.key(), password, tag.as_ref()).is_ok())
    }

    fn remember(&self, password: &[u8]) {
        let tag = hmac::sign(&self.key(), password);
        *self.known.lock().unwrap_or_else(PoisonError::into_inner) = Some(tag);
    }
}

struct Attempt {
    user: Arc<User>,
    /// If not, `user` is somebody else, whose hash takes as long to refuse.
    exists: bool,
    password: Vec<u8>,
    verdict: oneshot::Sender<bool>,
}

pub(super) struct Checker(mpsc::Sender<Attempt>);

impl Checker {
    pub fn start() -> io::Result<Self> {
        // The rest wait in their connections, of which there are only so many.
        let (attempts, mut queue) = mpsc::channel::<Attempt>(1);
        thread::Builder::new()
            .name("passwords".into())
            .spawn(move || {
                privileges::drop_all();
                while let Some(attempt) = queue.blocking_recv() {
                    let Attempt { user, password, .. } = &attempt;
                    let is_right =
                        bcrypt::verify(password, &user.hash).unwrap_or(false) && attempt.exists;
                    if is_right {
                        user.remember(password);
                    }
                    // The client may have gone. It gets in at once the next time.
                    let _ = attempt.verdict.send(is_right);
                }
            })?;
        Ok(Self(attempts))
    }

    pub async fn admits(&self, users: &Users, authorization: Option<&HeaderValue>) -> bool {
        let Some(anyone) = users.0.values().next() else {
            return true;
        };
        let Some((name, password)) = authorization.and_then(credentials) else {
            return false;
        };
        let user = users.0.get(&name);
        if user.is_some_and(|user| user.knows(&password)) {
            return true;
        }
        let (verdict, is_right) = oneshot::channel();
        let attempt = Attempt {
            user: user.unwrap_or(anyone).clone(),
            exists: user.is_some(),
            password,
            verdict,
        };
        self.0.send(attempt).await.is_ok() && is_right.await == Ok(true)
    }
}

/// RFC 7617.
fn credentials(authorization: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok();
    let decoded = decoded.filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let mut parts = decoded.splitn(2, |&byte| byte == b':');
    let name = str::from_utf8(parts.next()?).ok()?;
    Some((name.to_owned(), parts.next()?.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_password_admits_its_own_user_alone_also_once_it_is_remembered() {
        let hashes = [("ann", "a:b"), ("zoë", "pässword")]
            .map(|(name, password)| (name.to_owned(), bcrypt::hash(password, 4).ok()));
        let (users, checker) = (
            Users::new(hashes.into()).unwrap(),
            Checker::start().unwrap(),
        );
        let attempts = [
            ("Basic", "nobody:a:b", false),
            ("Basic", "ann:a:b", true),
            ("basic", "zoë:pässword", true),
            ("Bearer", "ann:a:b", false),
            ("Basic", "ann:a", false),
            ("Basic", "ann:", false),
            ("Basic", "ann", false),
            ("Basic", "zoë:a:b", false),
        ];
        for (scheme, text, is_admitted) in [attempts; 2].concat() {
            let header = format!("{scheme} {}", BASE64_STANDARD.encode(text));
            let verdict = checker.admits(&users, Some(&header.parse().unwrap())).await;
            assert_eq!(verdict, is_admitted, "{scheme} {text}");
        }
        assert!(!checker.admits(&users, None).await);
    }

    #[test]
    fn a_password_stays_remembered_until_its_hash_changes() {
        let users =
            |hash: &String| Users::new([("ann".to_owned(), Some(hash.clone()))].into()).unwrap();
        let [old, new] = ["old", "new"].map(|password| bcrypt::hash(password, 4).unwrap());
        let earlier = users(&old);
        earlier.0["ann"].remember(b"old");
        for (hash, is_known) in [(old, true), (new, false)] {
            let mut reloaded = users(&hash);
            reloaded.remember_from(&earlier);
            assert_eq!(reloaded.0["ann"].knows(b"old"), is_known);
        }
    }

    #[test]
    fn a_hash_that_would_take_days_is_refused() {
        let hash = bcrypt::hash("", 4).unwrap().replace("$04$", "$31$");
        assert!(User::new(&hash).err().unwrap().to_string().contains("cost"));
    }
}
