//! Wakes the supervisor, which waits for signals, when the runtime wakes a futex.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use supervise::Waker;

use crate::shared::Region;

pub(super) struct Doorbell {
    region: Region,
    is_over: Arc<AtomicBool>,
}

impl Doorbell {
    pub fn listen(region: &Region) -> io::Result<Self> {
        let doorbell = Self { region: region.clone(), is_over: Arc::default() };
        let (region, is_over) = (region.clone(), doorbell.is_over.clone());
        std::thread::Builder::new().name("doorbell".into()).spawn(move || {
            let mut rung = region.control().doorbell.load(SeqCst);
            while !is_over.load(SeqCst) {
                Waker.wake();
                supervise::futex_wait(&region.control().doorbell, rung);
                rung = region.control().doorbell.load(SeqCst);
            }
        })?;
        Ok(doorbell)
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        self.region.control().doorbell.fetch_add(1, SeqCst);
        supervise::futex_wake(&self.region.control().doorbell);
    }
}
