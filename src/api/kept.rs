//! Code that was compiled for one kind of call, and is kept for the next.

use std::hash::Hash;
use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;

use super::background::while_looking_up;
use super::{Compiler, Error};
use crate::codegen::Options;

/// Past its bound, the entry that was used least recently goes. A call that has it can finish.
pub struct Kept<K, V> {
    entries: Mutex<LruCache<K, Arc<V>>>,
    /// Threads that miss at once take turns, so that one entry is not compiled by each of them.
    turn: Mutex<()>,
}

impl<K: Hash + Eq + Send + 'static, V: Send + Sync + 'static> Kept<K, V> {
    pub fn new(most: usize) -> Arc<Self> {
        let entries = LruCache::sparse(NonZero::new(most).expect("it can keep something"));
        Arc::new(Kept { entries: Mutex::new(entries), turn: Mutex::new(()) })
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut LruCache<K, Arc<V>>) -> T) -> T {
        let _no_fork = while_looking_up();
        action(&mut self.entries.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.with(|entries| entries.get(key).cloned())
    }

    pub fn put(&self, key: K, value: V) -> Arc<V> {
        let value = Arc::new(value);
        // What it displaces is freed once the lock is released.
        let _displaced = self.with(|entries| entries.push(key, value.clone()));
        value
    }

    /// Adds what `work` gives, unless `find` has an entry by the time that it is this call's turn.
    pub fn compile(
        self: &Arc<Self>,
        compiler: &Compiler,
        find: impl FnOnce(&Self) -> Option<Arc<V>> + Send + 'static,
        work: impl FnOnce(&Options) -> anyhow::Result<(K, V)> + Send + 'static,
    ) -> Result<Arc<V>, Error> {
        let kept = self.clone();
        compiler.compile(move |options| {
            let _turn = kept.turn.lock().unwrap_or_else(PoisonError::into_inner);
            find(&kept).map_or_else(|| work(options).map(|(key, it)| kept.put(key, it)), Ok)
        })
    }

    /// The same for an entry whose key is known beforehand.
    pub fn compile_as(
        self: &Arc<Self>,
        key: K,
        compiler: &Compiler,
        work: impl FnOnce(&Options) -> anyhow::Result<V> + Send + 'static,
    ) -> Result<Arc<V>, Error>
    where
        K: Clone,
    {
        let wanted = key.clone();
        self.compile(compiler, move |kept| kept.get(&wanted), |options| Ok((key, work(options)?)))
    }
}
