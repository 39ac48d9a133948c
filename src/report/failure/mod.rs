//! Why did it fail, and what is to be done?

pub mod advice;
pub mod diagnosis;
pub mod explanation;
pub mod json;
pub mod live;
pub mod message;
pub mod message_json;
pub mod shrunk;
pub mod verdict;
