package picture

import (
	"bytes"
	"image"

	"github.com/bep/imagemeta"
	"golang.org/x/image/draw"
	"golang.org/x/image/math/f64"
)

// shrink scales an image down to [MaxSide]. It at most halves it at each step, so that thin lines fade and do not
// vanish. A wider kernel would do that in one, but takes hundreds of megabytes.
func shrink(img image.Image) image.Image {
	size := img.Bounds().Size()
	original := int64(max(size.X, size.Y))
	for longest := original; longest > MaxSide; {
		longest = max(longest/2, MaxSide)
		scale := func(side int) int { return int(max(1, int64(side)*longest/original)) }
		smaller := image.NewRGBA(image.Rect(0, 0, scale(size.X), scale(size.Y)))
		draw.ApproxBiLinear.Scale(smaller, smaller.Bounds(), img, img.Bounds(), draw.Src, nil)
		img = smaller
	}
	return img
}

// onWhite fills in what is transparent, which a JPEG would show as black.
func onWhite(img image.Image) image.Image {
	opaque := image.NewRGBA(img.Bounds())
	draw.Draw(opaque, opaque.Bounds(), image.White, image.Point{}, draw.Src)
	draw.Draw(opaque, opaque.Bounds(), img, img.Bounds().Min, draw.Over)
	return opaque
}

// orientationOf returns an image's Exif orientation, or zero. Phones store a photograph as the sensor saw it.
func orientationOf(mimeType string, data []byte) (orientation uint16) {
	format, ok := map[string]imagemeta.ImageFormat{jpegType: imagemeta.JPEG, webpType: imagemeta.WebP}[mimeType]
	if !ok {
		return 0
	}
	isOrientation := func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" }
	// An image with damaged metadata is shown as it is stored.
	_, _ = imagemeta.Decode(imagemeta.Options{
		R:               bytes.NewReader(data),
		ImageFormat:     format,
		Sources:         imagemeta.EXIF,
		ShouldHandleTag: isOrientation,
		HandleTag: func(tag imagemeta.TagInfo) error {
			orientation, _ = tag.Value.(uint16)
			return imagemeta.ErrStopWalking
		},
	})
	return orientation
}

// turnUpright applies an Exif orientation to an image whose bounds start at zero.
func turnUpright(img image.Image, orientation uint16) image.Image {
	size := img.Bounds().Size()
	w := float64(size.X)
	h := float64(size.Y)
	transforms := map[uint16]f64.Aff3{
		2: {-1, 0, w, 0, 1, 0},
		3: {-1, 0, w, 0, -1, h},
		4: {1, 0, 0, 0, -1, h},
		5: {0, 1, 0, 1, 0, 0},
		6: {0, -1, h, 1, 0, 0},
		7: {0, -1, h, -1, 0, w},
		8: {0, 1, 0, -1, 0, w},
	}
	transform, ok := transforms[orientation]
	if !ok {
		return img
	}
	if isSideways := orientation >= 5; isSideways {
		size = image.Pt(size.Y, size.X)
	}
	upright := image.NewRGBA(image.Rectangle{Max: size})
	draw.NearestNeighbor.Transform(upright, transform, img, img.Bounds(), draw.Src, nil)
	return upright
}
