//! One DNS question from a sandbox, and the reply to it.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

/// A name keeps its address for the whole run.
const TTL_SECONDS: u32 = 3600;

pub(super) struct Question<'a> {
    /// In lower case, with what is not printable ASCII escaped.
    pub host: String,
    id: u16,
    asked: simple_dns::Question<'a>,
}

impl<'a> Question<'a> {
    /// `None` for anything that is not one well-formed question.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let query = Packet::parse(message).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let [asked] = query.questions.as_slice() else { return None };
        let labels: Vec<_> = asked.qname.as_bytes().map(|label| label.escape_ascii().to_string()).collect();
        Some(Question { host: labels.join(".").to_ascii_lowercase(), id: query.id(), asked: asked.clone() })
    }

    /// Whether it asks for the name of an address.
    pub fn is_reverse(&self) -> bool {
        self.asked.qtype == QTYPE::TYPE(TYPE::PTR) && self.host.ends_with(".arpa")
    }

    /// With no address, it says that there is no such name.
    pub fn reply(self, address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(
            PacketFlag::AUTHORITATIVE_ANSWER
                | PacketFlag::RECURSION_DESIRED
                | PacketFlag::RECURSION_AVAILABLE,
        );
        match address {
            Some(address) if self.asked.qtype == QTYPE::TYPE(TYPE::A) => {
                let data = RData::A(address.into());
                reply.answers.push(ResourceRecord::new(
                    self.asked.qname.clone(),
                    CLASS::IN,
                    TTL_SECONDS,
                    data,
                ));
            }
            Some(_) => {}
            None => *reply.rcode_mut() = RCODE::NameError,
        }
        reply.questions.push(self.asked);
        reply.build_bytes_vec().ok()
    }
}
