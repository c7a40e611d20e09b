package template

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const (
	// uploadLife is how long an upload is kept after its last use, and how long a ticket is valid.
	uploadLife = time.Hour
	// maxUploads limits a team's uploads. Their bytes may add up to twice what one build may unpack.
	maxUploads = 1000
	// holderMark comes before the worker that has an upload, in the id that Upload gives it.
	holderMark = "."
	// buildExpected is how long after an upload a draining worker waits for the build that uses it.
	buildExpected = 5 * time.Second
)

var uploadID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

type uploadKey struct{ team, id string }

// upload is a tar archive that a user sent, unpacked. It does not outlive the server.
type upload struct {
	work    string
	bytes   int64
	users   int
	expires time.Time
}

const uploadTree = "files"

type uploads struct {
	secret []byte // signs tickets

	mu    sync.Mutex
	byKey map[uploadKey]*upload
	// arriving counts the uploads under way, and arrivedAt is when the last one ended.
	arriving  int
	arrivedAt time.Time
}

func newUploads(secret string) *uploads {
	return &uploads{secret: []byte(secret), byKey: map[uploadKey]*upload{}}
}

// Upload unpacks a tar archive, which may be compressed, for a build of the actor's team.
func (s *Service) Upload(ctx context.Context, archive io.Reader) (id string, err error) {
	team := sandbox.ActorOf(ctx).Team
	if err := s.goTo(ctx, team, ""); err != nil {
		return "", err
	}
	id = sandbox.NewID("up")
	if s.options.Store.Shared() {
		id += holderMark + s.options.Cluster.ID()
	}
	return id, s.receive(ctx, uploadKey{team, id}, archive)
}

func (u *uploads) countArriving(change int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.arriving, u.arrivedAt = u.arriving+change, time.Now()
}

// expectsBuild reports whether a client is in the middle of sending a build's files.
func (u *uploads) expectsBuild() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.arriving > 0 || time.Since(u.arrivedAt) < buildExpected
}

func (s *Service) receive(ctx context.Context, key uploadKey, archive io.Reader) (err error) {
	if count, bytes := s.uploads.total(key.team); count >= maxUploads || bytes >= 2*s.options.MaxBytes {
		return sandbox.Errorf(sandbox.Exhausted, "the team has %d uploads of %s in all: each is dropped an hour after its last use",
			count, units.FormatSize(bytes))
	}
	budget, err := s.newBudget(ctx, key.team)
	if err != nil {
		return err
	}
	s.uploads.countArriving(1)
	defer s.uploads.countArriving(-1)
	work, err := s.layers.NewWork()
	if err != nil {
		return err
	}
	kept := false
	defer func() {
		if !kept {
			_ = layer.RemoveWork(work)
		}
	}()
	tree, err := layer.Create(filepath.Join(work, uploadTree))
	if err != nil {
		return err
	}
	defer tree.Close()
	writer := layer.Writer{Tree: tree, Budget: &budget}
	if err := writer.Unpack(ctx, archive); err != nil {
		if kind := sandbox.KindOf(err); kind != sandbox.Internal {
			return sandbox.Errorf(kind, "the upload was refused: %v", err)
		}
		return err
	}
	s.uploads.mu.Lock()
	defer s.uploads.mu.Unlock()
	// An id that the client chose is a digest, so a second copy adds nothing.
	kept = s.uploads.byKey[key] == nil
	if kept {
		s.uploads.byKey[key] = &upload{work: work, bytes: writer.Budget.Spent(), expires: time.Now().Add(uploadLife)}
	}
	return nil
}

func (u *uploads) total(team string) (count int, bytes int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for key, found := range u.byKey {
		if key.team == team {
			count, bytes = count+1, bytes+found.bytes
		}
	}
	return count, bytes
}

// UploadDir returns where an upload of the actor's team was unpacked, or "" if there is none. It
// also puts off the upload's expiry.
func (s *Service) UploadDir(ctx context.Context, id string) string {
	s.uploads.mu.Lock()
	defer s.uploads.mu.Unlock()
	found := s.uploads.byKey[uploadKey{sandbox.ActorOf(ctx).Team, id}]
	if found == nil {
		return ""
	}
	found.expires = time.Now().Add(uploadLife)
	return filepath.Join(found.work, uploadTree)
}

// pinUploads keeps a spec's uploads until release is called.
func (s *Service) pinUploads(team string, spec Spec) (release func(), err error) {
	u := s.uploads
	u.mu.Lock()
	defer u.mu.Unlock()
	all := make([]*upload, len(spec.Uploads))
	for i, id := range spec.Uploads {
		if all[i] = u.byKey[uploadKey{team, id}]; all[i] == nil {
			return nil, sandbox.Errorf(sandbox.Invalid, "there is no upload %.140q: send the files again", id)
		}
	}
	for _, found := range all {
		found.users++
	}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		for _, found := range all {
			found.users, found.expires = found.users-1, time.Now()
			if !spec.SpendUploads {
				found.expires = found.expires.Add(uploadLife)
			}
		}
	}, nil
}

func (s *Service) removeExpiredUploads() (err error) {
	for _, work := range s.uploads.takeExpired() {
		err = errors.Join(err, layer.RemoveWork(work))
	}
	return err
}

// takeExpired forgets the uploads whose time is up, and returns their work directories.
func (u *uploads) takeExpired() (works []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for key, found := range u.byKey {
		if found.users == 0 && !time.Now().Before(found.expires) {
			delete(u.byKey, key)
			works = append(works, found.work)
		}
	}
	return works
}

// UploadTicket returns a secret that lets its holder send the upload of that id for the actor's team,
// to this worker.
func (s *Service) UploadTicket(ctx context.Context, id string) (string, error) {
	if !uploadID.MatchString(id) {
		return "", sandbox.Errorf(sandbox.Invalid, "%.140q is not a hash of files: use up to 128 letters and digits", id)
	}
	team := base64.RawURLEncoding.EncodeToString([]byte(sandbox.ActorOf(ctx).Team))
	worker := base64.RawURLEncoding.EncodeToString([]byte(s.options.Cluster.ID()))
	return s.uploads.sign(fmt.Sprintf("%s.%s.%d.%s.%s", team, id, time.Now().Add(uploadLife).Unix(), worker, sandbox.ActorOf(ctx).KeyID)), nil
}

func (u *uploads) sign(claim string) string {
	mac := hmac.New(sha256.New, u.secret)
	mac.Write([]byte(claim))
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// UploadWithTicket is Upload for a caller who has no API key. It refuses the ticket of a key that was revoked.
func (s *Service) UploadWithTicket(ctx context.Context, ticket string, revoked func(keyID string) bool, archive io.Reader) error {
	const fields = 6
	parts := strings.Split(ticket, ".")
	if len(parts) == fields && hmac.Equal([]byte(ticket), []byte(s.uploads.sign(strings.Join(parts[:fields-1], ".")))) {
		team, _ := base64.RawURLEncoding.DecodeString(parts[0]) // signed, so well formed
		worker, _ := base64.RawURLEncoding.DecodeString(parts[3])
		if expiry, _ := strconv.ParseInt(parts[2], 10, 64); time.Now().Unix() <= expiry && !revoked(parts[4]) {
			if err := s.goTo(ctx, string(team), string(worker)); err != nil {
				return err
			}
			return s.receive(ctx, uploadKey{string(team), parts[1]}, archive)
		}
	}
	return sandbox.Errorf(sandbox.Unauthenticated, "this upload address is wrong or has expired, or its key was revoked: start the build again")
}
