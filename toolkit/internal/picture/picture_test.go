package picture_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit/internal/picture"
)

// marked returns a white image whose top left quarter is black.
func marked(width, height int) *image.Gray {
	img := image.NewGray(image.Rect(0, 0, width, height))
	draw.Draw(img, img.Bounds(), image.White, image.Point{}, draw.Src)
	draw.Draw(img, image.Rect(0, 0, width/2, height/2), image.Black, image.Point{}, draw.Src)
	return img
}

func asPNG(t testing.TB, img image.Image) []byte {
	var data bytes.Buffer
	OK(t, (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&data, img))
	return data.Bytes()
}

func asGIF(t testing.TB, img image.Image) []byte {
	var data bytes.Buffer
	OK(t, gif.Encode(&data, img, nil))
	return data.Bytes()
}

// asPhotograph returns a JPEG with an Exif orientation.
func asPhotograph(t testing.TB, img image.Image, orientation byte) []byte {
	var data bytes.Buffer
	OK(t, jpeg.Encode(&data, img, nil))
	const header = "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08"
	const oneShortTag = "\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00"
	segment := slices.Concat([]byte(header+oneShortTag), []byte{orientation}, make([]byte, 6))
	return slices.Insert(data.Bytes(), 2, segment...)
}

func fit(t *testing.T, data []byte) (picture.Picture, image.Image) {
	t.Helper()
	fitted := Must(picture.Fit(t.Context(), data))(t)
	img, kind, err := image.Decode(bytes.NewReader(fitted.Data))
	OK(t, err)
	Equal(t, "its type", fitted.MIMEType, "image/"+kind)
	return fitted, img
}

func isDark(c color.Color) bool { return color.GrayModel.Convert(c).(color.Gray).Y < 128 }

func TestImagesAreScaledOrConvertedOnlyIfNeedBe(t *testing.T) {
	for want, data := range map[string][]byte{
		"image/png (213,2000) from (1280,12000)": asPNG(t, marked(1280, 12000)),
		"image/png (2000,90) from (9123,413)":    asPNG(t, marked(9123, 413)),
		"image/png (2000,1) from (5000,1)":       asPNG(t, marked(5000, 1)),
		"image/png (30,20) from (0,0)":           asGIF(t, marked(30, 20)),
	} {
		fitted, img := fit(t, data)
		Equal(t, "the picture", fmt.Sprint(fitted.MIMEType, " ", img.Bounds().Size(), " from ", fitted.Original), want)
	}
	small := asPNG(t, marked(2000, 10))
	fitted, _ := fit(t, small)
	Equal(t, "whether one that fits is unchanged", bytes.Equal(fitted.Data, small), true)
}

func TestNoiseBecomesAJPEGOnWhite(t *testing.T) {
	noise := image.NewNRGBA(image.Rect(0, 0, 1100, 1100))
	Must(rand.NewChaCha8([32]byte{}).Read(noise.Pix))(t)
	draw.Draw(noise, image.Rect(0, 0, 32, 32), image.Transparent, image.Point{}, draw.Src)
	fitted, img := fit(t, asPNG(t, noise))
	Equal(t, "its type", fitted.MIMEType, "image/jpeg")
	Equal(t, "whether its transparent corner is dark", isDark(img.At(8, 8)), false)
}

func TestAPhotographIsUpright(t *testing.T) {
	small, img := fit(t, asPhotograph(t, marked(40, 20), 6))
	Equal(t, "a small one", fmt.Sprint(img.Bounds().Size(), small.Turned), "(20,40) true")

	for orientation, want := range []string{
		1: "wide, top left", 2: "wide, top right", 3: "wide, bottom right", 4: "wide, bottom left",
		5: "tall, top left", 6: "tall, top right", 7: "tall, bottom right", 8: "tall, bottom left",
		0: "wide, top left",
	} {
		_, img := fit(t, asPhotograph(t, marked(2400, 120), byte(orientation)))
		far := img.Bounds().Max.Sub(image.Pt(5, 5))
		got := "wide,"
		if far.Y > far.X {
			got = "tall,"
		}
		for name, corner := range map[string]image.Point{
			"top left": {5, 5}, "top right": {far.X, 5}, "bottom left": {5, far.Y}, "bottom right": far,
		} {
			if isDark(img.At(corner.X, corner.Y)) {
				got += " " + name
			}
		}
		Equal(t, fmt.Sprint("the shape and the mark in orientation ", orientation), got, want)
	}
}

func TestWhatCannotBeShownSaysWhy(t *testing.T) {
	whole := asPNG(t, marked(500, 500))
	vast := asGIF(t, marked(2, 2))
	copy(vast[6:], "\xff\xff\xff\xff")
	for why, data := range map[string][]byte{
		"cut short":          whole[:len(whole)/2],
		"65535×65535 pixels": vast,
		"70000×1 pixels":     asPNG(t, marked(70_000, 1)),
		"no PNG":             []byte("<svg/>"),
		"over 20 MiB":        append(slices.Clone(whole), make([]byte, picture.MaxInput)...),
	} {
		Mentions(t, Err(picture.Fit(t.Context(), data)), why)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	Is(t, Err(picture.Fit(stopped, whole)), context.Canceled)
}

func FuzzFit(f *testing.F) {
	f.Add(asPNG(f, marked(2100, 2)))
	f.Add(asGIF(f, marked(4, 4)))
	f.Add(asPhotograph(f, marked(2100, 2), 6))
	f.Fuzz(func(t *testing.T, data []byte) {
		fitted, err := picture.Fit(t.Context(), data)
		if err != nil {
			return
		}
		img, _, err := image.Decode(bytes.NewReader(fitted.Data))
		OK(t, err)
		Equal(t, "whether it fits", img.Bounds().In(image.Rect(0, 0, picture.MaxSide, picture.MaxSide)), true)
	})
}

func TestALossyWebPKeepsItsWhite(t *testing.T) {
	const white = "52494646240000005745425056503820180000003001009d012a02000200" +
		"01402625a400037000fefcf40000"
	_, img := fit(t, Must(hex.DecodeString(white))(t))
	Equal(t, "its colour", color.GrayModel.Convert(img.At(0, 0)), color.Color(color.Gray{Y: 255}))
}
