//! What is slow to make is kept outside the checkout, so that every clone shares it.

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::{Run, as_root, step};

/// `$XDG_CACHE_HOME/busymount`. Deleting it costs only time.
pub fn directory() -> Result<PathBuf> {
    let directory = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?
        .join("busymount");
    fs::create_dir_all(&directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    Ok(directory)
}

/// Keeps other commands away from `name` until the file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let file = File::create(directory()?.join(format!(".{name}.lock")))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            step(format_args!("Waiting for another command's work on {name}"));
            file.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    Ok(file)
}

fn key(name: &str, recipe: &str) -> String {
    format!("{name}-{:.12x}", Sha256::digest(recipe))
}

/// Whether [`entry`] would find it built.
pub fn has(name: &str, recipe: &str) -> Result<bool> {
    Ok(directory()?.join(key(name, recipe)).exists())
}

/// The directory that `build` fills, built at most once for each `recipe`.
///
/// The recipe must spell out all that the contents depend on. An entry appears whole or not at all.
pub fn entry(name: &str, recipe: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let key = key(name, recipe);
    let entry = directory()?.join(&key);
    if entry.exists() {
        return Ok(entry);
    }
    let _lock = lock(&key)?;
    if !entry.exists() {
        let partial = directory()?.join(format!(".{key}.partial"));
        if partial.exists() && fs::remove_dir_all(&partial).is_err() {
            remove_as_root(&partial)?;
        }
        fs::create_dir(&partial)?;
        build(&partial).with_context(|| format!("cannot build {name}"))?;
        fs::rename(&partial, &entry)?;
    }
    Ok(entry)
}

/// Removes a tree that root made, stopping at anything an interrupted build left mounted in it.
pub fn remove_as_root(tree: &Path) -> Result<()> {
    as_root("rm")
        .args(["-rf", "--one-file-system"])
        .arg(tree)
        .run()
}
