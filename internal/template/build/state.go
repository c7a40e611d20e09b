// Package build carries out the steps of a template's build.
package build

// DefaultUser runs commands where a template names nobody.
const DefaultUser = "user"
