package gvisor

import "strings"

// checksPagesAnnotation is in the Launch of a guest whose engine checks pages of format 1 against pages.sums.
const checksPagesAnnotation = "dev.torpor.checks-pages"

// ChecksPages reports whether the guest's engine checks each page of format 1 as it loads it.
func (l Launch) ChecksPages() bool { return l.Spec.Annotations[checksPagesAnnotation] != "" }

// Damage returns what the sentry found wrong with its memory image, if that is why it ended.
func (c *Container) Damage() (what string, found bool) {
	return strings.CutPrefix(CrashLine(c.CrashLog()), "panic: the memory image is damaged: ")
}
