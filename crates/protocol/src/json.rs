//! Messages in protobuf's own JSON form, which is also what grpcurl prints.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde::ser::Error;
use serde::{Serialize, Serializer};

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(crate::DESCRIPTORS).expect("the build has checked the descriptors")
});

/// Every service and message under `proto/`.
pub fn descriptors() -> &'static DescriptorPool {
    &POOL
}

/// Lets serde write a message.
pub struct Json<'a, M>(pub &'a M);

impl<M: Name> Serialize for Json<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let descriptor = POOL.get_message_by_name(&M::full_name());
        let descriptor = descriptor.ok_or_else(|| S::Error::custom("unknown message type"))?;
        let message = DynamicMessage::decode(descriptor, self.0.encode_to_vec().as_slice());
        message.map_err(S::Error::custom)?.serialize(serializer)
    }
}
