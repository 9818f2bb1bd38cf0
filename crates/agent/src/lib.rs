//! The link to the resolver, watches, plans, copies and controllers.
