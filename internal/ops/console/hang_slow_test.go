//go:build slow

package console_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/testkit/testlink"
)

func TestPagesNameADatabaseThatHangsEvenWhenNoConnectionIsFree(t *testing.T) {
	t.Parallel()
	link := testlink.New(t, os.Getenv("BACKSTOP_DATABASE_URL"))
	s := newSiteOn(t, link.URL, "topics: {ORDERS.paid: {groups: [billing]}}")
	link.Lose(testlink.ToServer)

	// These are many more requests than the pool has connections. The client waits as long as the pages' script.
	client := http.Client{Timeout: 30 * time.Second}
	var requests sync.WaitGroup
	for range 20 {
		for _, path := range []string{"/", "/causes", "/api/v1/cases"} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+path, nil)
			s.must(err)
			req.Header.Set("Authorization", "Bearer "+annToken)
			requests.Go(func() {
				resp, err := client.Do(req)
				if err != nil {
					t.Error(err)
					return
				}
				defer resp.Body.Close()
				page, err := io.ReadAll(resp.Body)
				if err != nil || resp.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(page), "the message DB at") {
					t.Errorf("%s: got %d and %v: %s", path, resp.StatusCode, err, reading(string(page)))
				}
			})
		}
	}
	requests.Wait()

	link.Cut() // these connections have lost bytes
	link.Restore()
	s.waitFor("/", "billing")
}
