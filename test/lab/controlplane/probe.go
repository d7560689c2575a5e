package controlplane

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const startTimeout = 2 * time.Minute

func waitUntil(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, startTimeout, true,
		func(context.Context) (bool, error) { return done(), nil })
}

func healthy(ctx context.Context, client *http.Client, url string) bool {
	_, err := get(ctx, client, url)
	return err == nil
}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("asking %s: %s", url, response.Status)
	}
	return body, err
}
