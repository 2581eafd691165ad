// Package picture makes an image from a sandbox fit to show a model. Models' APIs refuse one that is damaged or too
// large, and then every later request of that conversation.
package picture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"net/http"
	"time"

	"golang.org/x/image/webp"
	"golang.org/x/sync/semaphore"
)

// The limits of an image, before and after [Fit].
const (
	MaxInput = 20 << 20 // bytes
	MaxSide  = 2000     // pixels

	maxOutput    = 3 << 20
	maxInputSide = 65535
	// maxMemory is for decoding. It allows most images 33 megapixels.
	maxMemory = 256 << 20
	// decodeTimeout ends the decoding of a file that was made to be slow.
	decodeTimeout = 10 * time.Second
)

// decoding bounds the memory of all the images that this process decodes at once.
var decoding = semaphore.NewWeighted(maxMemory)

// Picture is a PNG or a JPEG of up to [MaxSide] pixels a side and 3 MiB.
type Picture struct {
	MIMEType string
	Data     []byte
	// Original is the size that it was scaled down from, or zero.
	Original image.Point
	// Turned means that it was turned upright, as its Exif data asks.
	Turned bool
	// FirstFrame means that it was a GIF, which may have more.
	FirstFrame bool
}

type format struct {
	decodeConfig func(io.Reader) (image.Config, error)
	decode       func(io.Reader) (image.Image, error)
}

const (
	pngType  = "image/png"
	jpegType = "image/jpeg"
	gifType  = "image/gif"
	webpType = "image/webp"
)

var formats = map[string]format{
	pngType:  {png.DecodeConfig, png.Decode},
	jpegType: {jpeg.DecodeConfig, jpeg.Decode},
	gifType:  {gif.DecodeConfig, gif.Decode},
	webpType: {webp.DecodeConfig, decodeWebP},
}

// Fit checks a PNG, JPEG, GIF or WebP, and scales or converts it if need be. Of an animated GIF it keeps the first
// frame. The error is a phrase that says why not.
func Fit(ctx context.Context, data []byte) (Picture, error) {
	mimeType := http.DetectContentType(data)
	f, known := formats[mimeType]
	if !known {
		return Picture{}, errors.New("it is no PNG, JPEG, GIF or WebP")
	}
	if len(data) > MaxInput {
		return Picture{}, fmt.Errorf("it is over %d MiB", MaxInput>>20)
	}
	config, err := f.decodeConfig(bytes.NewReader(data))
	if err != nil {
		return Picture{}, unreadable(err)
	}
	memory := int64(config.Width) * int64(config.Height) * bytesPerPixel(mimeType, config, data)
	if max(config.Width, config.Height) > maxInputSide || memory > maxMemory {
		return Picture{}, fmt.Errorf("it has %d×%d pixels, and needs a smaller copy", config.Width, config.Height)
	}
	if err := decoding.Acquire(ctx, memory); err != nil {
		return Picture{}, err
	}
	defer decoding.Release(memory)

	ctx, cancel := context.WithTimeout(ctx, decodeTimeout)
	defer cancel()
	decoded, err := f.decode(interruptible{ctx, bytes.NewReader(data)})
	if ctx.Err() != nil {
		return Picture{}, fmt.Errorf("decoding it took too long (%w)", ctx.Err())
	}
	if err != nil {
		return Picture{}, unreadable(err)
	}
	if decoded.Bounds().Empty() {
		return Picture{}, errors.New("it has no pixels")
	}
	isTooLarge := max(config.Width, config.Height) > MaxSide
	orientation := orientationOf(mimeType, data)
	isTurned := orientation >= 2 && orientation <= 8
	isFit := len(data) <= maxOutput && (mimeType == pngType || mimeType == jpegType)
	if isFit && !isTooLarge && !isTurned {
		return Picture{MIMEType: mimeType, Data: data}, nil
	}

	fitted, err := encode(turnUpright(shrink(decoded), orientation), mimeType)
	fitted.Turned = isTurned
	fitted.FirstFrame = mimeType == gifType
	if isTooLarge {
		fitted.Original = image.Pt(config.Width, config.Height)
	}
	return fitted, err
}

// bytesPerPixel is the most that a decoder may hold. One that meets an interlaced PNG holds the image twice.
func bytesPerPixel(mimeType string, config image.Config, data []byte) int64 {
	const progressiveMarker = "\xff\xc2"
	switch {
	case mimeType == jpegType && bytes.Contains(data, []byte(progressiveMarker)):
		return 20
	case mimeType == pngType && (config.ColorModel == color.RGBA64Model || config.ColorModel == color.NRGBA64Model):
		return 16
	}
	return 8
}

func unreadable(err error) error {
	return fmt.Errorf("it is damaged, cut short or of a kind that cannot be read, such as an animated WebP (%w)", err)
}

// interruptible gives a decoder little at a time, so that it soon notices the end of ctx.
type interruptible struct {
	ctx context.Context
	r   io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.r.Read(p[:min(len(p), 256)])
}

// encode prefers PNG, which keeps text sharp, unless the source was a JPEG.
func encode(img image.Image, sourceType string) (Picture, error) {
	var data bytes.Buffer
	if sourceType != jpegType {
		if err := png.Encode(&data, img); err != nil {
			return Picture{}, err
		}
		if data.Len() <= maxOutput {
			return Picture{MIMEType: pngType, Data: data.Bytes()}, nil
		}
	}
	opaque := onWhite(img)
	for _, quality := range []int{85, 50} {
		data.Reset()
		if err := jpeg.Encode(&data, opaque, &jpeg.Options{Quality: quality}); err != nil {
			return Picture{}, err
		}
		if data.Len() <= maxOutput {
			return Picture{MIMEType: jpegType, Data: data.Bytes()}, nil
		}
	}
	return Picture{}, fmt.Errorf("it does not fit in %d MiB", maxOutput>>20)
}
