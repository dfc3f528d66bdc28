//! The kinds of value that settings take.

use std::marker::PhantomData;
use std::time::Duration;

/// A way to write a value. Words and units are read in any case.
pub trait Syntax {
    type Value;

    /// `text` has no space at either end.
    fn parse(text: &str) -> Option<Self::Value>;

    /// Completes "must be …".
    fn describe() -> String;

    /// What to read, after a warning, in place of a text that `parse` refuses. It is for what the C implementation
    /// lets pass, such as a number that is out of range or has letters after it. An answer that does not parse
    /// either stands for the default.
    fn mend(_text: &str) -> Option<String> {
        None
    }
}

/// Splits `-12.5k` into whether it is negative, `12` and `.5k`. `None` if it does not start with a number.
fn split_integer(text: &str) -> Option<(bool, u64, &str)> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &unsigned[..unsigned.len() - rest.len()];
    let number = (!digits.is_empty()).then(|| digits.parse().unwrap_or(u64::MAX))?;
    Some((text.starts_with('-') && number > 0, number, rest))
}

fn is_infinite(text: &str) -> bool {
    text.eq_ignore_ascii_case("inf")
}

/// Splits `1.5 KB` into `1.5` and `kb`.
fn split_unit(text: &str) -> (&str, String) {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (number.trim_end(), text[number.len()..].to_ascii_lowercase())
}

pub struct Bool;

impl Syntax for Bool {
    type Value = bool;

    fn parse(text: &str) -> Option<bool> {
        match text.to_ascii_lowercase().as_str() {
            "y" | "yes" | "on" | "true" | "1" => Some(true),
            "n" | "no" | "off" | "false" | "0" => Some(false),
            _ => None,
        }
    }

    fn describe() -> String {
        "y or n".into()
    }
}

crate::choice! {
    /// A switch with a position in between, in which the library decides.
    pub enum Attempt {
        Try = "try" | "auto" | "maybe",
        Yes = "y" | "yes" | "on" | "true" | "1",
        No = "n" | "no" | "off" | "false" | "0",
    }
}

/// Bytes. `inf` is `usize::MAX`.
pub struct Size;

impl Syntax for Size {
    type Value = usize;

    fn parse(text: &str) -> Option<usize> {
        if is_infinite(text) {
            return Some(usize::MAX);
        }
        let (number, unit) = split_unit(text);
        let scale: usize = match unit.as_str() {
            "" | "b" => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            "t" | "tb" | "tib" => 1 << 40,
            "p" | "pb" | "pib" => 1 << 50,
            _ => return None,
        };
        if let Ok(whole) = number.parse::<usize>() {
            return whole.checked_mul(scale);
        }
        // A fraction needs a unit: `8.192` may be somebody's way to write 8192.
        let bytes = number.parse::<f64>().ok().filter(|_| scale > 1)? * scale as f64;
        (0.0..usize::MAX as f64).contains(&bytes).then_some(bytes as usize)
    }

    fn describe() -> String {
        "a size in bytes, with K, M, G or T if you like, or inf".into()
    }

    fn mend(text: &str) -> Option<String> {
        let (is_negative, number, rest) = split_integer(text)?;
        let unit: String = rest.chars().take(2).collect();
        Self::parse(&format!("1{unit}")).filter(|_| unit.chars().all(|c| c.is_ascii_alphabetic()))?;
        let size = format!("{number}{unit}");
        Some(if is_negative || Self::parse(&size).is_none() { "inf".into() } else { size })
    }
}

/// A time. `inf` is [`Time::FOREVER`].
pub struct Time;

impl Time {
    /// A century: longer than any job, yet safe to add to an `Instant`.
    pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
}

impl Syntax for Time {
    type Value = Duration;

    fn parse(text: &str) -> Option<Duration> {
        if is_infinite(text) {
            return Some(Self::FOREVER);
        }
        let (number, unit) = split_unit(text);
        let seconds = match unit.as_str() {
            "m" | "min" => 60.0,
            "" | "s" | "sec" => 1.0,
            "ms" | "msec" => 1e-3,
            "us" | "usec" => 1e-6,
            "ns" | "nsec" => 1e-9,
            _ => return None,
        };
        let time = Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?;
        Some(time.min(Self::FOREVER))
    }

    fn describe() -> String {
        "a time with m, s, ms, us or ns, or inf".into()
    }

    fn mend(text: &str) -> Option<String> {
        if let Some(seconds) = Count::<u64>::parse(text) {
            return Some(seconds.to_string());
        }
        let end = ["ms", "us", "ns"].iter().filter_map(|unit| text.find(unit)).min();
        let time = end.map_or(text, |end| &text[..end + 2]);
        let (number, unit) =
            if time.parse::<f64>().is_ok() { (time, String::new()) } else { split_unit(time) };
        Self::parse(&format!("1{unit}")).and(number.parse::<f64>().ok())?;
        // What is left is a time that is negative, or too long to hold.
        Some(if Self::parse(time).is_some() { time } else { "inf" }.into())
    }
}

/// An unsigned integer type that [`Count`] can give.
pub trait Number: TryFrom<u64> {
    const MAX: u64;
}

macro_rules! numbers {
    ($($type:ty),*) => {
        $(impl Number for $type {
            const MAX: u64 = <$type>::MAX as u64;
        })*
    };
}

numbers!(u8, u16, u32, u64, usize);

/// A whole number from `MIN` to `MAX`, decimal or with `0x`. `inf` is the largest.
pub struct Count<T, const MIN: u64 = 0, const MAX: u64 = { u64::MAX }>(PhantomData<T>);

impl<T: Number, const MIN: u64, const MAX: u64> Syntax for Count<T, MIN, MAX> {
    type Value = T;

    fn parse(text: &str) -> Option<T> {
        let number = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).ok()?,
            None if is_infinite(text) => MAX.min(T::MAX),
            None => text.parse().ok()?,
        };
        (MIN..=MAX).contains(&number).then(|| number.try_into().ok())?
    }

    fn describe() -> String {
        match MAX.min(T::MAX) {
            max if max < u32::MAX.into() => format!("a whole number from {MIN} to {max}"),
            _ => format!("a whole number from {MIN}"),
        }
    }

    /// A negative number is the usual way to write "no limit".
    fn mend(text: &str) -> Option<String> {
        let (is_negative, number, rest) = split_integer(text)?;
        let number = match (number, rest.strip_prefix(['x', 'X'])) {
            _ if is_negative => u64::MAX,
            (0, Some(digits)) => u64::from_str_radix(digits, 16).unwrap_or(0),
            _ => number,
        };
        Some(number.clamp(MIN, MAX.min(T::MAX)).to_string())
    }
}

/// `auto`, which is `None`, or a value.
pub struct Auto<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Auto<S> {
    type Value = Option<S::Value>;

    fn parse(text: &str) -> Option<Self::Value> {
        if text.eq_ignore_ascii_case("auto") { Some(None) } else { S::parse(text).map(Some) }
    }

    fn describe() -> String {
        format!("auto, or {}", S::describe())
    }

    fn mend(text: &str) -> Option<String> {
        S::mend(text)
    }
}

/// For a setting that a job can do without: any value that cannot be read is a warning, and leaves the default.
pub struct Advisory<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Advisory<S> {
    type Value = S::Value;

    fn parse(text: &str) -> Option<Self::Value> {
        S::parse(text)
    }

    fn describe() -> String {
        S::describe()
    }

    fn mend(text: &str) -> Option<String> {
        S::mend(text).or_else(|| Some(text.into()))
    }
}

pub struct Text;

impl Syntax for Text {
    type Value = String;

    fn parse(text: &str) -> Option<String> {
        Some(text.into())
    }

    fn describe() -> String {
        "text".into()
    }
}

/// Values with commas between them.
pub struct List<S>(PhantomData<S>);

impl<S: Syntax> Syntax for List<S> {
    type Value = Vec<S::Value>;

    fn parse(text: &str) -> Option<Self::Value> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(S::parse).collect()
    }

    fn describe() -> String {
        format!("a list with commas, each item {}", S::describe())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("0", 0), ("8k", 8192), ("8 KB", 8192), ("1.5M", 3 << 19), ("INF", usize::MAX)]
        {
            assert_eq!(Size::parse(text), Some(bytes), "{text}");
        }
        for text in ["", "k", "-1", "-1k", "8.192", "8,192", "8Q", "99999999999T", "1e99k", "nan", "auto"] {
            assert_eq!(Size::parse(text), None, "{text}");
        }
    }

    #[test]
    fn times() {
        for (text, micros) in
            [("2", 2_000_000), ("20000000.00us", 20_000_000), ("1m", 60_000_000), ("1e-3", 1000)]
        {
            assert_eq!(Time::parse(text), Some(Duration::from_micros(micros)), "{text}");
        }
        assert_eq!(Time::parse("1e15s"), Some(Time::FOREVER));
        for text in ["", "-1s", "1 week", "nan", "1e999"] {
            assert_eq!(Time::parse(text), None, "{text}");
        }
    }

    #[test]
    fn counts_keep_their_range() {
        assert_eq!(Count::<u16>::parse("0x7fff"), Some(0x7fff));
        assert_eq!(Count::<u8, 1, 7>::parse("inf"), Some(7));
        assert_eq!(Count::<u8>::parse("256"), None);
        assert_eq!(Count::<u8, 1, 7>::parse("0"), None);
    }

    #[test]
    fn near_misses_are_mended_and_nonsense_is_not() {
        fn check<S: Syntax>(cases: &[(&str, Option<&str>)]) {
            for &(text, mended) in cases {
                assert!(S::parse(text).is_none(), "{text}");
                assert_eq!(S::mend(text).as_deref(), mended, "{text}");
            }
        }
        check::<Count<u8, 1, 7>>(&[
            ("0", Some("1")),
            ("4.0", Some("4")),
            ("2 rails", Some("2")),
            ("-1", Some("7")),
            ("0xff", Some("7")),
            ("99999999999999999999999", Some("7")),
            ("many", None),
        ]);
        check::<Size>(&[
            ("8KBytes", Some("8KB")),
            ("-1", Some("inf")),
            ("99999999999T", Some("inf")),
            ("12Q", None),
            ("8,192", None),
            ("8.192", None),
        ]);
        check::<Time>(&[
            ("5msecs", Some("5ms")),
            ("-1s", Some("inf")),
            ("infinity", Some("inf")),
            ("1 week", None),
        ]);
    }
}
