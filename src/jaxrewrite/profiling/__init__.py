"""A recorded run as a profile: a tree of where its time went, the spots to work on, and a page that shows both."""
