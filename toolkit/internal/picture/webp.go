package picture

import (
	"image"
	"io"
	"math"

	"golang.org/x/image/webp"
)

// decodeWebP mends the colours of a lossy image. Its samples have the narrow range of video, which package webp
// passes off as JPEG's full one, so that white would be grey.
func decodeWebP(r io.Reader) (image.Image, error) {
	img, err := webp.Decode(r)
	switch lossy := img.(type) {
	case *image.YCbCr:
		widen(lossy)
	case *image.NYCbCrA:
		widen(&lossy.YCbCr)
	}
	return img, err
}

func widen(img *image.YCbCr) {
	stretch(img.Y, 16, 0, 255.0/219)
	stretch(img.Cb, 128, 128, 255.0/224)
	stretch(img.Cr, 128, 128, 255.0/224)
}

// stretch scales samples by a factor, and moves the value from to the value to.
func stretch(samples []uint8, from, to, factor float64) {
	var table [256]uint8
	for i := range table {
		table[i] = uint8(min(max(math.Round((float64(i)-from)*factor+to), 0), 255))
	}
	for i, sample := range samples {
		samples[i] = table[sample]
	}
}
