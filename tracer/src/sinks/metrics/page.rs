//! One scrape's series. The `prometheus` crate writes them. Its registry, which is made for series
//! that last, would check and hash every label's name again for each of them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use tracer_model::text::shortened;

const MAX_LABEL: usize = 256;

/// The families by name.
#[derive(Default)]
pub(super) struct Page(RefCell<BTreeMap<&'static str, Series>>);

struct Series {
    kind: MetricType,
    help: &'static str,
    /// In the order in which they are written, each with its place among the values that are given.
    labels: Vec<(&'static str, usize)>,
    /// By the values of those.
    samples: BTreeMap<Vec<String>, f64>,
}

pub(super) struct Family<'a> {
    page: &'a Page,
    name: &'static str,
}

impl Family<'_> {
    pub fn set(&self, labels: &[&[&str]], value: impl Into<f64>) {
        if let Some(series) = self.page.0.borrow_mut().get_mut(self.name) {
            let given = labels.concat();
            let values = series
                .labels
                .iter()
                .map(|&(_, at)| shortened(given[at], MAX_LABEL));
            series.samples.insert(values.collect(), value.into());
        }
    }

    #[expect(clippy::cast_precision_loss, reason = "the format has only floats")]
    pub fn count(&self, labels: &[&str], count: u64) {
        self.set(&[labels], count as f64);
    }
}

impl Page {
    fn add(
        &self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        labels: &[&'static str],
    ) -> Family<'_> {
        let mut labels: Vec<_> = labels.iter().copied().zip(0..).collect();
        labels.sort_unstable();
        let samples = BTreeMap::new();
        self.0.borrow_mut().insert(
            name,
            Series {
                kind,
                help,
                labels,
                samples,
            },
        );
        Family { page: self, name }
    }

    pub fn gauge(
        &self,
        name: &'static str,
        help: &'static str,
        labels: &[&[&'static str]],
    ) -> Family<'_> {
        self.add(MetricType::GAUGE, name, help, &labels.concat())
    }

    pub fn value(&self, name: &'static str, help: &'static str, value: impl Into<f64>) {
        self.gauge(name, help, &[]).set(&[], value);
    }

    pub fn counter(
        &self,
        name: &'static str,
        help: &'static str,
        labels: &[&'static str],
    ) -> Family<'_> {
        self.add(MetricType::COUNTER, name, help, labels)
    }

    pub fn total(&self, name: &'static str, help: &'static str, value: u64) {
        self.counter(name, help, &[]).count(&[], value);
    }

    pub fn text(self) -> String {
        let all = self.0.into_inner().into_iter();
        let families = all.filter(|(_, it)| !it.samples.is_empty());
        let families: Vec<_> = families.map(|(name, it)| it.into_family(name)).collect();
        (TextEncoder::new().encode_to_string(&families))
            .expect("every family has a name and a sample")
    }
}

impl Series {
    fn into_family(self, name: &str) -> MetricFamily {
        let pair = |(&(name, _), value): (&(&str, _), _)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value);
            pair
        };
        let metrics = self.samples.into_iter().map(|(values, value)| {
            let mut metric = Metric::from_label(self.labels.iter().zip(values).map(pair).collect());
            // The family's type says which of the two is written.
            let (mut gauge, mut counter) = (Gauge::default(), Counter::default());
            gauge.set_value(value);
            counter.set_value(value);
            metric.set_gauge(gauge);
            metric.set_counter(counter);
            metric
        });
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(self.help.to_owned());
        family.set_field_type(self.kind);
        family.set_metric(metrics.collect());
        family
    }
}
