package server

import "context"

// ArchiveConfig holds the flags of the archive.
type ArchiveConfig struct{}

type archiveParts struct{}

func (s *server) openArchive(context.Context) error { return nil }

func (s *server) startArchive(context.Context) error { return nil }
