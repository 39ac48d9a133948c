//! Takes home folders, and with them people's names, out of what is made to be shared.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::Regex;

/// A recording often comes from another machine, so the usual places count as well as this user's own.
static HOME: LazyLock<Regex> = LazyLock::new(|| {
    let own = std::env::home_dir().and_then(|home| Some(home.to_str()?.trim_end_matches(['/', '\\']).to_owned()));
    pattern(own.as_deref().filter(|home| !home.is_empty()))
});

/// Its two groups are what stands before and after the home.
fn pattern(own: Option<&str>) -> Regex {
    const NAME: &str = r#"[^/\\\s'"`:,;()]+"#;
    let own = own.map(|home| regex_lite::escape(home) + "|").unwrap_or_default();
    // A name on Windows may have spaces, and some clusters sort their homes by first letter.
    let windows = format!(r"(?i:[a-z]:[/\\]+users)[/\\]+{NAME}(?: {NAME}){{0,2}}");
    let unix = format!(r"/root|(?:/{NAME})*?/(?:homes?\d*|[Uu]sers)/(?:[a-z]/)?{NAME}");
    Regex::new(&format!(r#"(^|[\s'"`=(\[:])(?:{own}{windows}|{unix})([/\\\s'"`,;)]|$)"#)).expect("the home is escaped")
}

/// With `~` for each home folder that starts a path.
pub fn without_homes(text: &str) -> Cow<'_, str> {
    if text.contains(['/', '\\']) { HOME.replace_all(text, "$1~$2") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_go_and_other_paths_stay() {
        let home = pattern(Some("/data/ann"));
        for (text, shared) in [
            ("/home/ann/job.py:3", "~/job.py:3"),
            ("/data/ann/x/job.py:3", "~/x/job.py:3"),
            ("/Users/ann.lee/x/users/y/job.py", "~/x/users/y/job.py"),
            ("/n/home12/ann/job.py", "~/job.py"),
            ("/global/homes/a/ann/job.py", "~/job.py"),
            ("/root/job.py", "~/job.py"),
            (r"C:\Users\Ann Lee\job.py:3", r"~\job.py:3"),
            ("File \"/home/ann/a.py\" in /home/bo", "File \"~/a.py\" in ~"),
        ] {
            assert_eq!(home.replace_all(text, "$1~$2"), shared);
        }
        for text in ["/data/anne/job.py", "/rootfs/job.py", "app/users/views.py:3", "/srv/users/views.py:3", "5 MiB/s"]
        {
            assert!(!home.is_match(text), "{text}");
        }
    }
}
