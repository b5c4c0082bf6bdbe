//! Images as releases ship them and clouds keep them, and whether a server boots from the right one.
