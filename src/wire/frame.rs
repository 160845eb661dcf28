//! One request or reply.

use bytes::Bytes;
use serde::Serialize;

use super::codes::response;
use super::{Header, HeaderFormat};
use crate::error::{Error, ErrorCode, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Frame {
    pub header: Header,
    pub body: Bytes,
}

impl Frame {
    pub fn request(code: i32) -> Frame {
        Frame { header: Header::request(code), body: Bytes::new() }
    }

    pub fn response(code: i32, opaque: i32) -> Frame {
        Frame { header: Header::response(code, opaque), body: Bytes::new() }
    }

    pub fn text(mut self, name: &str, value: &str) -> Frame {
        self.header.fields.push(name, value);
        self
    }

    pub fn number(self, name: &str, value: impl itoa::Integer) -> Frame {
        self.text(name, itoa::Buffer::new().format(value))
    }

    pub fn remark(mut self, remark: impl Into<String>) -> Frame {
        self.header.remark = Some(remark.into());
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Frame {
        Frame { body: body.into(), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Frame {
        self.body(serde_json::to_vec(body).expect("bodies hold only text and numbers"))
    }

    /// All that goes on the wire before the body, which can then follow without a copy.
    #[cfg(any(test, fuzzing, feature = "mock"))]
    pub fn encode_head(&self, format: HeaderFormat) -> Bytes {
        let mut head = Vec::new();
        self.append_head(format, &mut head);
        head.into()
    }

    /// Adds all that goes on the wire before the body to `out`.
    pub(super) fn append_head(&self, format: HeaderFormat, out: &mut Vec<u8>) {
        // The binary form has two bytes for the code, and POP's are larger.
        let format = if i16::try_from(self.header.code).is_ok() { format } else { HeaderFormat::Json };
        let start = out.len();
        out.reserve(32 + self.header.fields.encoded_len());
        out.extend_from_slice(&[0; 8]);
        self.header.encode(format, out);
        let head = &mut out[start..];
        let header_len = head.len() - 8;
        head[..4].copy_from_slice(&((4 + header_len + self.body.len()) as u32).to_be_bytes());
        head[4..8].copy_from_slice(&((format as u32) << 24 | header_len as u32).to_be_bytes());
    }

    /// This reply if it is a success, else what the server at `address` refused with.
    pub fn success(self, address: &str) -> Result<Frame> {
        if self.header.code == response::SUCCESS { Ok(self) } else { Err(self.refusal(address)) }
    }

    pub fn refusal(&self, address: &str) -> Error {
        let remark = self.header.remark();
        let (code, meaning) = match self.header.code {
            response::NO_PERMISSION if remark.starts_with("recall failed") => {
                (ErrorCode::Unsupported, "a recall needs recallMessageEnable=true on the broker")
            }
            response::NO_PERMISSION => (ErrorCode::PermissionDenied, denial(remark)),
            // 4.9 reports a refusal by its ACL as an uncaught exception.
            response::SYSTEM_ERROR if remark.contains("AclException") => {
                (ErrorCode::PermissionDenied, denial(remark))
            }
            response::SYSTEM_ERROR if remark.contains("not support consumer to filter") => {
                (ErrorCode::InvalidFilter, "SQL92 filters need enablePropertyFilter=true on the broker")
            }
            response::SYSTEM_ERROR if remark.contains("timer message is not enabled") => {
                (ErrorCode::Unsupported, "timed delivery needs timerWheelEnable=true on the broker")
            }
            response::SYSTEM_ERROR if remark.contains("timerWheelEnable is false") => {
                (ErrorCode::Unsupported, "model=pop needs timerWheelEnable, which this broker has turned off")
            }
            // 4.9's way to say that its page cache is busy.
            response::SYSTEM_ERROR if remark.starts_with("[PC_SYNCHRONIZED]") => {
                (ErrorCode::BrokerBusy, "busy")
            }
            response::SYSTEM_ERROR if remark.contains("message body size exceeded") => {
                (ErrorCode::InvalidMessage, "the batch is larger than the broker's maxMessageSize")
            }
            response::SUBSCRIPTION_PARSE_FAILED => (ErrorCode::InvalidFilter, "the filter is malformed"),
            response::SYSTEM_BUSY | response::GO_AWAY | response::SERVICE_NOT_AVAILABLE => {
                (ErrorCode::BrokerBusy, "busy or unavailable")
            }
            response::NOT_LEADER_FOR_QUEUE => {
                (ErrorCode::BrokerBusy, "the queue is moving to another broker")
            }
            response::REQUEST_CODE_NOT_SUPPORTED => (
                ErrorCode::Unsupported,
                "the server is too old for this, or is a proxy, which serves little administration",
            ),
            response::VERSION_NOT_SUPPORTED => {
                (ErrorCode::Unsupported, "the server does not take this request")
            }
            response::TOPIC_NOT_EXIST => (ErrorCode::TopicNotFound, "the topic does not exist"),
            response::SUBSCRIPTION_GROUP_NOT_EXIST => (ErrorCode::GroupNotFound, "the group does not exist"),
            response::MESSAGE_ILLEGAL => (ErrorCode::InvalidMessage, "the message is not accepted"),
            _ => (ErrorCode::BrokerError, "failed"),
        };
        Error::new(code, format!("{meaning} ({address} answered {}: {remark})", self.header.code))
    }
}

/// Each pair has the words of 4.9, then those of 5.x.
fn denial(remark: &str) -> &'static str {
    let says = |phrases: [&str; 2]| phrases.iter().any(|phrase| remark.contains(phrase));
    if says(["Check signature failed", "check signature failed"]) {
        "permission denied: the secret key is wrong"
    } else if says(["No acl config for", "is not found"]) {
        "permission denied: the access key is unknown"
    } else if remark.contains("is disabled") {
        "permission denied: the user is disabled"
    } else if says(["No accessKey is configured", "username cannot be null"]) {
        "permission denied: the broker requires access_key and secret_key"
    } else {
        "permission denied"
    }
}
