//! A frame on its way to a socket.

use std::sync::Arc;

use bytes::Bytes;

use super::{Frame, HeaderFormat, Signer};

/// It is not signed or encoded yet, so that neither need happen under a client's lock.
pub(crate) struct Outbound {
    pub frame: Frame,
    pub format: HeaderFormat,
    pub signer: Option<Arc<Signer>>,
}

impl Outbound {
    /// Adds the head to `heads`, and returns the body, which may be empty.
    pub fn encode_into(mut self, heads: &mut Vec<u8>) -> Bytes {
        if let Some(signer) = &self.signer {
            signer.sign(&mut self.frame);
        }
        self.frame.append_head(self.format, heads);
        self.frame.body
    }

    /// The head and the body.
    #[cfg(test)]
    pub fn encode(self) -> [Bytes; 2] {
        let mut head = Vec::new();
        let body = self.encode_into(&mut head);
        [head.into(), body]
    }
}
