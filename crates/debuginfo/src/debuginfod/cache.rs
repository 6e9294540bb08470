//! The cache that gdb and the other clients use too.
//!
//! `BUILD_ID/debuginfo` is a debug file, or is empty if no server had one. The files at the top each hold a number of
//! seconds, which the user may change.

use std::fs::{self, File, FileTimes};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, io};

use binary::Elf;
use etcetera::base_strategy::{BaseStrategy, Xdg};
use walkdir::WalkDir;

/// A file's name, and the seconds that hold without it.
type Setting = (&'static str, u64);

/// Its time of change is that of the last cleaning.
const CLEANING_INTERVAL: Setting = ("cache_clean_interval_s", 86_400);
const LONGEST_UNUSED: Setting = ("max_unused_age_s", 604_800);
const MISS_LIFETIME: Setting = ("cache_miss_s", 600);

/// How the clients' files start. The cleaning leaves any other, in case the user has named a folder that is in use.
const ARTIFACTS: [&str; 5] = ["debuginfo", "executable", "source", "section", "hdr-"];

pub(super) enum Cached {
    File(Box<Elf>),
    Miss,
}

pub(super) struct Cache(PathBuf);

impl Cache {
    /// Cleans it if that is due. Without a cache, files are only fetched again next time.
    pub fn open() -> Option<Self> {
        let named = env::var_os("DEBUGINFOD_CACHE_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = Self(named.or_else(|| {
            let folders = Xdg::new().ok()?;
            let old = folders.home_dir().join(".debuginfod_client_cache");
            Some(if old.exists() { old } else { folders.cache_dir().join("debuginfod_client") })
        })?);
        if let Err(error) = fs::create_dir_all(&cache.0).and_then(|()| cache.clean()) {
            log::debug!("{:?} cannot be cleaned: {error}", cache.0);
        }
        Some(cache)
    }

    pub fn path(&self, id: &str) -> PathBuf {
        self.0.join(id).join("debuginfo")
    }

    pub fn get(&self, id: &str) -> Option<Cached> {
        let about = fs::metadata(self.path(id)).ok().filter(|about| about.is_file())?;
        if about.len() == 0 {
            return (age(about.modified().ok()?) < self.seconds(MISS_LIFETIME)).then_some(Cached::Miss);
        }
        // The cleaning goes by the time of access, which many file systems do not keep.
        _ = File::open(self.path(id)).and_then(|file| file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
        Elf::open(&self.path(id)).ok().map(Box::new).map(Cached::File)
    }

    /// Empty `data` notes a miss.
    pub fn put(&self, id: &str, data: &[u8]) {
        let write = || -> io::Result<()> {
            fs::create_dir_all(self.0.join(id))?;
            let temporary = tempfile::Builder::new().prefix("debuginfo.").tempfile_in(self.0.join(id))?;
            fs::write(&temporary, data)?;
            Ok(temporary.persist(self.path(id)).map(drop)?)
        };
        write().unwrap_or_else(|error| log::debug!("{:?} cannot be written: {error}", self.path(id)));
    }

    fn seconds(&self, (name, usual): Setting) -> u64 {
        let path = self.0.join(name);
        _ = File::create_new(&path).and_then(|_| fs::write(&path, usual.to_string()));
        fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(usual)
    }

    fn clean(&self) -> io::Result<()> {
        let [interval, longest_unused, _] =
            [CLEANING_INTERVAL, LONGEST_UNUSED, MISS_LIFETIME].map(|it| self.seconds(it));
        let stamp = File::open(self.0.join(CLEANING_INTERVAL.0))?;
        if age(stamp.metadata()?.modified()?) < interval {
            return Ok(());
        }
        stamp.set_modified(SystemTime::now())?;
        for build in
            fs::read_dir(&self.0)?.flatten().filter(|it| hex::decode(it.file_name().as_encoded_bytes()).is_ok())
        {
            for file in
                WalkDir::new(build.path()).follow_root_links(false).min_depth(1).max_depth(1).into_iter().flatten()
            {
                let is_artifact = ARTIFACTS.iter().any(|start| file.file_name().to_string_lossy().starts_with(start));
                if is_artifact && age(file.metadata()?.accessed()?) >= longest_unused {
                    _ = fs::remove_file(file.path());
                }
            }
            // This fails unless the folder is empty.
            _ = fs::remove_dir(build.path());
        }
        Ok(())
    }
}

fn age(time: SystemTime) -> u64 {
    time.elapsed().unwrap_or_default().as_secs()
}
