//! How the fields of a snapshot or a state file that JSON has no form for are stored.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Printable, printable};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A map, as a list of pairs. They are sorted: a hash table's order would betray its addresses.
pub(crate) mod entries {
    use super::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<'a, K, V, S>(
        map: impl IntoIterator<Item = (&'a K, &'a V)>,
        to: S,
    ) -> Result<S::Ok, S::Error>
    where
        K: Serialize + Ord + 'a,
        V: Serialize + 'a,
        S: Serializer,
    {
        let mut pairs: Vec<_> = map.into_iter().collect();
        pairs.sort_unstable_by_key(|&(key, _)| key);
        to.collect_seq(pairs)
    }

    pub fn deserialize<'de, M, K, V, D>(from: D) -> Result<M, D::Error>
    where
        M: IntoIterator<Item = (K, V)> + FromIterator<(K, V)>,
        (K, V): Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Ok(Vec::<(K, V)>::deserialize(from)?.into_iter().collect())
    }
}

/// Raw bytes, as printable text.
pub(crate) mod bytes {
    use super::{Deserialize, Deserializer, Printable, Serialize, Serializer, printable};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        printable(bytes).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[u8]>, D::Error> {
        Ok(Printable::deserialize(from)?.to_bytes().into())
    }
}

/// A task's name, which the kernel pads with NULs.
pub(crate) mod command {
    use super::{Deserializer, Serializer, bytes};

    pub fn serialize<S: Serializer>(name: &[u8; 16], to: S) -> Result<S::Ok, S::Error> {
        bytes::serialize(crate::until_nul(name), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<[u8; 16], D::Error> {
        let name = bytes::deserialize(from)?;
        Ok(std::array::from_fn(|index| {
            name.get(index).copied().unwrap_or(0)
        }))
    }
}

/// Raw paths, as printable text.
pub(crate) mod cgroups {
    use super::{Deserialize, Deserializer, Printable, Serializer, printable};
    use crate::history::Cgroups;

    pub fn serialize<S: Serializer>(paths: &[Vec<u8>], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(printable))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Cgroups, D::Error> {
        let paths = Vec::<Printable>::deserialize(from)?;
        Ok(paths.iter().map(Printable::to_bytes).collect())
    }
}

/// Workloads by `css_set`, each with the binds that a report leaves out.
pub(crate) mod workloads {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::{Deserialize, Deserializer, Serializer};
    use crate::{Bind, ObjectId, Workload};

    type Table = BTreeMap<ObjectId, Arc<Workload>>;

    pub fn serialize<S: Serializer>(table: &Table, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(
            table
                .iter()
                .map(|(id, workload)| (id, workload, &workload.binds)),
        )
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Table, D::Error> {
        let rows = Vec::<(ObjectId, Workload, Vec<Bind>)>::deserialize(from)?.into_iter();
        Ok(rows
            .map(|(id, workload, binds)| (id, Arc::new(Workload { binds, ..workload })))
            .collect())
    }
}
