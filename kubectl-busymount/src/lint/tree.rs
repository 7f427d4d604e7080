//! YAML or JSON as a tree in which each value knows its line.

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

/// Real manifests have about one value in 15 bytes. This stops an alias that multiplies itself.
const MAX_VALUES: usize = 4 << 20;

pub struct Node {
    pub line: usize,
    pub content: Content,
}

pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// As kubectl reads them: YAML documents, or JSON objects one after another.
pub fn parse(text: &str) -> Result<Vec<Node>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_documents: MAX_VALUES,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            // A CustomResourceDefinition with a pod template in it is deep.
            max_depth: 128,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(as_documents(text).as_deref().unwrap_or(text), options)
}

/// Several JSON values, as `jq` prints them, become the items of one list. Each keeps its lines.
fn as_documents(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>();
    let (mut list, mut start) = ("[".to_owned(), 0);
    while text.trim_start().starts_with('{') && values.next().transpose().ok()?.is_some() {
        list.extend([&text[start..values.byte_offset()], ","]);
        start = values.byte_offset();
    }
    (start > 0).then(|| list + "]")
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else {
            return None;
        };
        let entry = entries.iter().rfind(|(name, _)| name.text() == Some(key));
        entry.map(|(_, value)| value)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ => &[],
        }
    }

    /// An empty field, as templates leave many, is left out.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => {
                let items = items.iter().map(Self::to_json);
                items
                    .map(|it| {
                        if it.is_null() {
                            serde_json::json!({})
                        } else {
                            it
                        }
                    })
                    .collect()
            }
            Content::Map(entries) => {
                let entries = entries
                    .iter()
                    .filter_map(|(key, value)| Some((key.text()?, value.to_json())));
                entries.filter(|(_, value)| !value.is_null()).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // Where an alias stands for it, the anchor is what must be edited.
        let Spanned { value, defined, .. } = Spanned::deserialize(from)?;
        Ok(Self {
            line: defined.line().try_into().unwrap_or(usize::MAX),
            content: value,
        })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Content;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str, visit_bytes: &[u8]);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Content::Map)
    }
}
