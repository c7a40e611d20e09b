package sandbox

import "time"

// minPauseToCopy is how long a paused sandbox's jobs must have to wait for its memory to be worth a copy.
const minPauseToCopy = 90 * time.Second

// HasCopyOfPause reports whether the archive has the memory of the pause that the sandbox is in, or
// hibernated from. Such a sandbox loses nothing with its host.
func (s Sandbox) HasCopyOfPause() bool {
	return s.SavedInPause && (s.State == Paused || s.Saved.Memory != "") && s.Archive.Files != "" && s.Archive.Revision == s.Revision
}

// NeedsCopyOfPause reports whether the sandbox is in a pause that may last, and the archive lacks its memory.
func (s Sandbox) NeedsCopyOfPause() bool {
	jobIsNear := s.Hold == HoldNone && !s.Timer.At.IsZero() && time.Until(s.Timer.At) < minPauseToCopy
	return s.State == Paused && s.Cause != CausePressure && !jobIsNear && !s.HasCopyOfPause()
}

// SpendSavedPause notes that the guest runs on from any memory that was saved for the archive in its pause.
func (s *Sandbox) SpendSavedPause() {
	if s.SavedInPause {
		s.SavedInPause, s.Revision = false, s.Revision+1
	}
}

// BeganEmpty reports whether a template's layers are enough to make the sandbox again as it began.
func (s Sandbox) BeganEmpty() bool { return s.Parent == "" && !s.BeganWithFiles }
