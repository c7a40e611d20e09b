package bucketfs

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// entryCost is what each file, folder and link counts for beside its contents, so that empty ones are limited too.
	entryCost = 512
	// countLifetime is how long what other hosts write may go uncounted.
	countLifetime = 10 * time.Second
	countTimeout  = 10 * time.Minute
)

// room enforces a volume's size.
type room struct {
	limit int64
	// bucket is nil if only what has yet to be uploaded counts.
	bucket *Bucket

	// counting lets one count run at a time. It is taken before mu.
	counting sync.Mutex
	mu       sync.Mutex
	// counted is what the bucket held at countedAt, added what this host has stored since, and unsent what it has yet to store.
	counted, added, unsent int64
	countedAt, countAgain  time.Time
	// freed says that this host has deleted or shortened something since countedAt.
	freed bool
}

// take sets bytes aside until settle. Deletes are not subtracted: they show in a new count, which comes before any refusal.
func (r *room) take(bytes int64) syscall.Errno {
	if r.tryTake(bytes) {
		return 0
	}
	if r.bucket != nil && r.count() != nil {
		return syscall.EIO
	}
	if r.tryTake(bytes) {
		return 0
	}
	return syscall.ENOSPC
}

func (r *room) tryTake(bytes int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bucket != nil && r.countedAt.IsZero() || bytes > r.limit-r.counted-r.added-r.unsent {
		return false
	}
	if r.bucket != nil && time.Now().After(r.countAgain) {
		r.countAgain = time.Now().Add(countLifetime)
		go func() { _ = r.count() }() // The last count serves until the next.
	}
	r.unsent += bytes
	return true
}

// settle says that bytes which were taken are in the bucket, or never will be.
func (r *room) settle(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsent -= bytes
	if r.bucket != nil {
		r.added += bytes
	}
}

func (r *room) noteFreed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.freed = true
}

func (r *room) count() error {
	r.counting.Lock()
	defer r.counting.Unlock()
	r.mu.Lock()
	added, current := r.added, !r.freed && time.Since(r.countedAt) < time.Second
	r.freed = false
	r.mu.Unlock()
	if current {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	began, total := time.Now(), int64(0)
	if err := r.bucket.eachObject(ctx, func(object minio.ObjectInfo) { total += entryCost + object.Size }); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counted, r.added, r.countedAt = total, r.added-added, time.Now()
	// A volume with very many files is counted less often.
	r.countAgain = time.Now().Add(max(countLifetime, 20*time.Since(began)))
	return nil
}

func (r *room) free() int64 {
	r.mu.Lock()
	stale := r.bucket != nil && (r.freed || time.Now().After(r.countAgain))
	r.mu.Unlock()
	if stale {
		_ = r.count() // The last count will do.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(0, r.limit-r.counted-r.added-r.unsent)
}
