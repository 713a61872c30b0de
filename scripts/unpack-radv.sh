#!/usr/bin/env bash
# Unpacks Mesa 25's compiler for AMD's GPUs into a folder, on Debian 12, whose own Mesa has no cooperative matrices.
# It changes nothing in the system. Other systems use their own Mesa.
#
#     unpack-radv.sh FOLDER
set -euo pipefail

folder=$1
[[ ! -d $folder/usr ]] && grep --quiet --line-regexp VERSION_CODENAME=bookworm /etc/os-release || exit 0

mkdir -p "$folder/lists/partial"
cd "$folder"
echo "deb http://deb.debian.org/debian bookworm-backports main" >sources.list
apt=(apt-get --quiet --quiet -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
  -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id --user --name)")
"${apt[@]}" update
"${apt[@]}" download --target-release bookworm-backports mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
for package in ./*.deb; do dpkg --extract "$package" .; done
