package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	eventBatch       = 100
	maxResponseBytes = 64 << 10
)

// retryPolicy doubles the wait from first to longest. Once a webhook has failed patience times in
// a row, an event older than maxAge gets one attempt only, so that none blocks the rest for ever.
type retryPolicy struct {
	first, longest time.Duration
	patience       int
	maxAge         time.Duration
}

var defaultRetries = retryPolicy{first: time.Second, longest: 5 * time.Minute, patience: 300, maxAge: 24 * time.Hour}

// wait starts afresh from the count of failures, because that count is stored and outlasts a restart.
func (p retryPolicy) wait(failures int) (delay time.Duration) {
	backoff := wait.Backoff{Min: p.first, Max: p.longest}
	for range failures {
		delay = backoff.Next()
	}
	return delay
}

type payload struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      any       `json:"data"`
}

// deliver sends one webhook its events until ctx ends.
func (s *Service) deliver(ctx context.Context, hook store.Webhook) {
	for ctx.Err() == nil {
		arrived := s.opts.Store.NewEvents()
		events, err := s.opts.Store.AnnouncedEvents(ctx, sandbox.EventFilter{Team: hook.Team, AfterSeq: hook.EventSeq, Limit: eventBatch})
		if err != nil {
			s.complain(ctx, hook, err)
			wait.For(ctx, s.retries.first)
			continue
		}
		for _, event := range events {
			if len(hook.Types) == 0 || slices.Contains(hook.Types, event.Type) {
				s.deliverEvent(ctx, &hook, event)
			}
			hook.EventSeq = event.Seq
		}
		if len(events) < eventBatch {
			select {
			case <-arrived:
			case <-ctx.Done():
			}
		}
	}
}

// deliverEvent returns once the event has been delivered or given up, or ctx has ended.
func (s *Service) deliverEvent(ctx context.Context, hook *store.Webhook, event sandbox.Event) {
	for hook.EventSeq < event.Seq {
		if !wait.For(ctx, min(time.Until(hook.RetryAt), s.retries.longest)) {
			return
		}
		err := s.post(ctx, *hook, event)
		hook.RetryAt = time.Time{}
		switch {
		case err == nil:
			hook.EventSeq, hook.Failures, hook.LastError = event.Seq, 0, ""
			hook.Delivered++
		case ctx.Err() != nil:
			return
		case hook.Failures >= s.retries.patience && time.Since(event.Time) > s.retries.maxAge:
			hook.EventSeq, hook.LastError = event.Seq, explain(err)
			hook.Failures++
			hook.Dropped++
		default:
			hook.Failures++
			hook.RetryAt, hook.LastError = time.Now().Add(s.retries.wait(hook.Failures)), explain(err)
		}
		// If this fails, the worst that follows is a repeat after a restart.
		if err := s.opts.Store.SaveWebhookProgress(context.WithoutCancel(ctx), *hook); err != nil {
			s.complain(ctx, *hook, err)
		}
	}
}

func (s *Service) complain(ctx context.Context, hook store.Webhook, err error) {
	if ctx.Err() == nil {
		s.opts.Log.Error("webhook delivery is held up", "webhook", hook.ID, "error", err)
	}
}

// post makes one attempt, with the headers of the Standard Webhooks specification.
func (s *Service) post(ctx context.Context, hook store.Webhook, event sandbox.Event) error {
	body, err := json.Marshal(payload{Type: "sandbox." + string(event.Type), Timestamp: event.Time, Data: s.opts.Describe(event)})
	if err != nil {
		return fmt.Errorf("encode event: %w", err)
	}
	signer, err := standard.NewWebhook(hook.Secret)
	if err != nil {
		return fmt.Errorf("decode secret: %w", err)
	}
	id, now := fmt.Sprintf("%s_%d", hook.ID, event.Seq), time.Now()
	signature, _ := signer.Sign(id, now, body) // It never fails.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, hook.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "Torpor-Webhook")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
	request.Header.Set("Webhook-Signature", signature)

	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, maxResponseBytes) // Reading it lets the connection be used again.
	if response.StatusCode/100 != 2 {
		return sandbox.Errorf(sandbox.Unavailable, "the URL answered %d, not 2xx", response.StatusCode)
	}
	return nil
}
