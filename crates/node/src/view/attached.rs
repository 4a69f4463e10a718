//! What a request carries beside its text and files. A backend may be given it, so whoever approves must see it.

use proxenos_proto::wire::Part;
use serde_json::value::RawValue;

use super::Dossier;

impl Dossier {
    /// Each such piece of the first message, with what it is.
    pub fn attached(&self) -> Vec<(&'static str, &str)> {
        let Some(body) = self.asked.first().map(|request| &request.body) else { return Vec::new() };
        let mut found = vec![("Conversation", body.context.as_deref()), ("Metadata", text(&body.metadata))];
        if let Some(message) = &body.message {
            found.extend([
                ("Message id", message.message_id.as_deref()),
                ("Metadata", text(&message.metadata)),
            ]);
            found.extend(message.extensions.iter().map(|uri| ("Extension", Some(uri.as_str()))));
            found.extend(message.reference_task_ids.iter().map(|id| ("Refers to", Some(id.as_str()))));
        }
        for Part { text: words, data, url, file, filename, media_type, metadata } in body.parts() {
            // A part's text is the first of these.
            let contents = [words.as_deref(), text(data), url.as_deref()].into_iter().flatten();
            found.extend(contents.skip(1).map(|content| ("Also", Some(content))));
            found.extend([
                ("Name of a part", filename.as_deref().filter(|_| file.is_none())),
                ("Media type", media_type.as_deref()),
                ("Metadata of a part", text(metadata)),
            ]);
        }
        found.into_iter().filter_map(|(what, piece)| Some((what, piece?))).collect()
    }
}

fn text(json: &Option<Box<RawValue>>) -> Option<&str> {
    json.as_deref().map(RawValue::get)
}
