package sandbox

// HasCopyOfPause reports whether the archive has the memory of the pause that the sandbox is in, or
// hibernated from. Such a sandbox loses nothing with its host.
func (s Sandbox) HasCopyOfPause() bool {
	return s.SavedInPause && (s.State == Paused || s.Saved.Memory != "") && s.Archive.Files != "" && s.Archive.Revision == s.Revision
}

// BeganEmpty reports whether a template alone is enough to make the sandbox again as it began.
func (s Sandbox) BeganEmpty() bool { return s.Parent == "" }
