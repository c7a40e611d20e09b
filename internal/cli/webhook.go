package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) webhookCommand() *cobra.Command {
	return group("webhook", "Have events posted to a URL", a.webhookCreate(), a.webhookList(), a.webhookRemove())
}

func (a *app) webhookCreate() *cobra.Command {
	var request apiv1.WebhookRequest
	cmd := &cobra.Command{
		Use:   "create URL",
		Short: "Post the team's events to a URL, and print the secret that signs them",
		Long: `Post the team's events to a URL from now on, and print the secret that signs them, which cannot be
shown again. Events arrive in order, and are retried until the URL answers 2xx. This needs an admin key.`,
		Example: `  torpor webhook create https://example.com/torpor
  torpor webhook create https://example.com/alerts --event memory-lost,delete-soon`,
		Args: wantArgs("URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.URL = args[0]
			hook, err := apiv1.Decode[apiv1.Webhook](a.api.CreateWebhook(cmd.Context(), request))
			if err != nil {
				return err
			}
			return a.printLine(hook, hook.Secret)
		},
	}
	cmd.Flags().StringSliceVar(&request.Events, "event", nil, "send only events of this `TYPE` (repeatable; default all)")
	return cmd
}

func (a *app) webhookList() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List webhooks and how their deliveries stand",
		Example: "  torpor webhook ls",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := apiv1.Decode[apiv1.WebhookList](a.api.ListWebhooks(cmd.Context()))
			if err != nil {
				return err
			}
			return a.print(list.Webhooks, func(t *table) {
				t.row("ID", "URL", "EVENTS", "DELIVERED", "DROPPED", "STATUS")
				for _, hook := range list.Webhooks {
					status := "ok"
					if hook.Failures > 0 {
						status = fmt.Sprintf("attempt %d failed: %s", hook.Failures, hook.LastError)
					}
					t.row(hook.ID, hook.URL, cmp.Or(strings.Join(hook.Events, ","), "all"), hook.Delivered, hook.Dropped, status)
				}
			})
		},
	}
}

func (a *app) webhookRemove() *cobra.Command {
	return &cobra.Command{
		Use:     "rm WEBHOOK-ID",
		Short:   "Remove a webhook",
		Example: "  torpor webhook rm hook3fz7kq2m4xw6bd5nhtc",
		Args:    wantArgs("WEBHOOK-ID"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return apiv1.Check(a.api.DeleteWebhook(cmd.Context(), args[0]))
		},
	}
}
