//! Reads the arguments that name a place in a partition.

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::client::offsets::Place;

/// A smaller number is most likely in seconds, since in milliseconds it is before 1973.
const MILLISECONDS_MIN: i64 = 100_000_000_000;

const TIMES: &str = "write a time with its zone, as in 2026-03-01T09:30:00Z, a span such as 15m \
                     or 2d for that long ago, or milliseconds since 1970";

/// `earliest`, `latest`, an offset, or a negative number for so many before the end.
pub fn parse_offset(written: &str) -> Result<Place, &'static str> {
    match (written.trim(), written.trim().parse::<i64>()) {
        ("earliest", _) => Ok(Place::Start),
        ("latest", _) => Ok(Place::End),
        (_, Ok(offset @ 0..)) => Ok(Place::At(offset)),
        (_, Ok(negative)) => Ok(Place::BeforeEnd(negative.saturating_neg())),
        (_, Err(_)) => Err("write an offset, earliest, latest, or -N for N before the end"),
    }
}

pub fn parse_time(written: &str) -> Result<Place, &'static str> {
    time_ms(written.trim(), Timestamp::now()).map(|time_ms| Place::Time(time_ms.max(0)))
}

fn time_ms(written: &str, now: Timestamp) -> Result<i64, &'static str> {
    if let Ok(number) = written.parse::<i64>() {
        return match number {
            0 | MILLISECONDS_MIN.. => Ok(number),
            _ => Err("a number is milliseconds since 1970, and this one is too small for that"),
        };
    }
    if let Ok(time) = written.parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let span = written.parse::<Span>().map_err(|_| TIMES)?;
    let ago = span.to_duration(SpanRelativeTo::days_are_24_hours());
    Ok(now.as_millisecond() - ago.map_err(|_| TIMES)?.as_millis().abs() as i64)
}

/// As RFC 3339 in UTC, or as the number itself if that is no time.
pub fn spell_time(time_ms: i64) -> String {
    match Timestamp::from_millisecond(time_ms) {
        Ok(time) if time_ms >= 0 => format!("{time:.3}"),
        _ => time_ms.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_each_form_and_never_guessed() {
        let now: Timestamp = "2026-03-01T12:00:00Z".parse().unwrap();
        let eleven = now.as_millisecond() - 3_600_000;
        let (number, spelled) = (eleven.to_string(), spell_time(eleven));
        let forms = ["1h", "60m", "1 hour ago", "2026-03-01 12:00+01:00"];
        for written in forms.into_iter().chain([&*number, &*spelled]) {
            assert_eq!(time_ms(written, now), Ok(eleven), "{written}");
        }
        assert_eq!(time_ms("2d", now), Ok(now.as_millisecond() - 172_800_000));
        for written in [
            "2026-03-01",
            "2026-03-01T11:00",
            "1772362800",
            "1 month",
            "",
        ] {
            assert!(time_ms(written, now).is_err(), "{written}");
        }
    }
}
