package sitecheck

// NamedAsID reports whether a column's name says that it holds identifiers.
func NamedAsID(name string) bool { return idName.MatchString(name) }
