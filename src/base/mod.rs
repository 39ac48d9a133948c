//! Small things that every layer shares.

mod home;
mod progress;
mod size;
mod words;

pub use home::without_homes;
pub use progress::{Cancelled, Progress};
pub use size::{Bytes, GIB, KIB, MAX_SIZE, MIB, Precise, TIB, exact_size, parse_size};
pub use words::{Count, count_of, nearest, plain, shell_word, shorten, unknown};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Seconds since 1970.
pub fn now() -> f64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub fn parse_seconds(text: &str) -> Result<std::time::Duration, String> {
    let seconds = text.trim().trim_end_matches('s').parse().ok();
    let time = seconds.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| format!("`{}` is not a number of seconds, such as 10 or 0.5", shorten(text, 40)))
}

/// A quick hash with a fixed seed, so that a run is the same every time.
pub type FastHash = foldhash::fast::FixedState;
pub type FastMap<K, V> = std::collections::HashMap<K, V, FastHash>;
pub type FastSet<T> = std::collections::HashSet<T, FastHash>;

/// Declares an index into a table. It is stored off by one, so that an `Option` of it is still four bytes.
macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(std::num::NonZeroU32);

        impl $name {
            #[inline]
            pub const fn new(index: usize) -> Self {
                Self(std::num::NonZeroU32::MIN.saturating_add(index as u32))
            }

            #[inline]
            pub const fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    };
}
pub(crate) use id_type;
