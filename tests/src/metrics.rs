//! One scrape, in Prometheus's text format.

use std::{collections::BTreeMap, fmt};

pub struct Metrics {
    samples: Vec<Sample>,
    text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    #[track_caller]
    pub fn parse(text: String) -> Self {
        let samples = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| Sample::parse(line).unwrap_or_else(|| panic!("no sample: {line:?}")))
            .collect();
        Self { samples, text }
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// The series of `name` that have all of `labels`.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let matches = |sample: &&Sample| {
            sample.name == name
                && labels
                    .iter()
                    .all(|(key, value)| sample.label(key) == *value)
        };
        self.samples.iter().filter(matches).collect()
    }

    pub fn has(&self, name: &str, labels: &[(&str, &str)]) -> bool {
        !self.series(name, labels).is_empty()
    }

    /// The sum of those series, of which there must be one at least.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let series = self.series(name, labels);
        assert!(!series.is_empty(), "no {name} with {labels:?} in\n{self}");
        series.iter().map(|sample| sample.value).sum()
    }

    /// [`Self::value`], for a metric that counts.
    #[track_caller]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let value = self.value(name, labels).to_string();
        value.parse().expect("a count should be a whole number")
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut samples = self.text.lines().filter(|line| !line.starts_with('#'));
        samples.try_for_each(|line| writeln!(formatter, "{line}"))
    }
}

impl Sample {
    /// A label's value. As in Prometheus, an absent label is an empty one.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (key, quoted) = rest.split_once("=\"")?;
            let (value, after) = unquote(quoted)?;
            labels.insert(key.to_owned(), value);
            rest = after.strip_prefix(',').unwrap_or(after);
        }
        Some(Self {
            name: name.to_owned(),
            labels,
            value: value.parse().ok()?,
        })
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(quoted: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = quoted.chars();
    loop {
        value.push(match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => '\n',
                escaped @ ('"' | '\\') => escaped,
                _ => return None,
            },
            plain => plain,
        });
    }
}
