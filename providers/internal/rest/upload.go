package rest

import (
	"context"
	"io"
	"mime/multipart"
	"net/http"

	"github.com/sandbind/sandbind/internal/providerkit"
)

// Upload streams content as the file part of a form, after the given name and value pairs. An error from
// content is returned as it is, and content is not read once Upload has returned, unless ctx has ended.
func (c *Client) Upload(
	ctx context.Context,
	req Request,
	part string,
	content io.Reader,
	out any,
	fields ...[2]string,
) error {
	reader, writer := io.Pipe()
	form := multipart.NewWriter(writer)
	sourceErr := make(chan error, 1)
	go func() {
		for _, field := range fields {
			_ = form.WriteField(field[0], field[1]) // a broken pipe shows in the reply
		}
		file, err := form.CreateFormFile(part, "upload")
		if err != nil {
			sourceErr <- nil
			return
		}
		complete, err := providerkit.Feed(file, content, 64<<10)
		if complete {
			_ = form.Close()
		}
		sourceErr <- err
		writer.CloseWithError(err)
	}()
	req.Method = http.MethodPost
	req.Stream = reader
	req.Header = req.Header.Clone()
	req.Header.Set("Content-Type", form.FormDataContentType())
	_, err := c.Call(ctx, req, out)
	_ = reader.Close()
	select {
	case failure := <-sourceErr:
		if failure != nil {
			return failure
		}
	case <-ctx.Done():
	}
	return err
}
