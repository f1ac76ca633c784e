// A user's files as a request's `files`. The server reads them, as it does for the command line.

const PICTURE = /\.(png|jpe?g|jfif|gif|bmp|webp|avif|tiff?|p[pgbn]m)$/i;

export const isPicture = (name) => PICTURE.test(name);

/** Takes {path, file} pairs. Several files count as a folder. Only a picture's name is sent. */
export function asUploads(files, inFolder = files.length > 1) {
  const upload = async ({ path, file }) => ({
    name: path,
    folder: path.includes("/") ? path.split("/")[0] : inFolder ? "" : undefined,
    // A copy, since the browser refuses to send a file that has changed on disk.
    content: isPicture(path) ? new ArrayBuffer(0) : await file.arrayBuffer(),
  });
  return Promise.all(files.map(upload));
}
